"""The one loop, on the virtual clock."""

import asyncio
from itertools import pairwise

import pytest
from pytest import approx

from tests.harness import after
from waits.core.engine import Wait, persist, safety_probe, together
from waits.core.signals import Signal, Topics
from waits.core.verdict import NotYet, Pace, Pending, Result, Stop, cancelled, denied, ok

BUSY = Pending("busy", "It is busy.", {"what": "it"})
ANNOUNCED = Pending("busy", "It is busy.", pace=Pace.ANNOUNCED)
WATCHED = Pending("busy", "It is busy.", pace=Pace.WATCHED)
WITHDRAWN = cancelled("withdrawn", "It was withdrawn.")


class Source:
    """Gives its answers in order, the last one for ever, and notes when it was asked."""

    def __init__(self, *answers, takes=0):
        self.answers = list(answers)
        self.takes = takes
        self.probes = []

    async def observe(self):
        self.probes.append(asyncio.get_running_loop().time())
        answer = self.answers.pop(0) if self.answers[1:] else self.answers[0]
        await asyncio.sleep(self.takes)
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def run(self, wait, **options):
        return await wait.until(self.observe, lambda answer: answer, **options)

    @property
    def rests(self):
        return [(start, end - start) for start, end in pairwise(self.probes)]


async def test_what_is_already_true_costs_one_probe_and_no_time():
    source, wait = Source(ok()), Wait(10)
    assert (await source.run(wait)).ok
    assert (source.probes, wait.elapsed) == ([0], 0)


async def test_the_deadline_names_the_last_thing_waited_for():
    source, wait = Source(Pending("starting", "It is starting."), BUSY), Wait(30)
    verdict = await source.run(wait)
    assert (verdict.result, verdict.reason, verdict.fields) == ("timeout", "busy", {"what": "it"})
    assert wait.elapsed == approx(30)
    assert source.probes[-1] < 30


async def test_a_probe_in_flight_is_cut_off_at_the_deadline():
    wait = Wait(5)
    verdict = await Source(ok(), takes=60).run(wait)
    assert (verdict.result, verdict.reason, wait.elapsed) == ("timeout", "unreachable", approx(5))


async def test_no_probe_starts_after_the_deadline():
    source = Source(ok())
    assert (await source.run(Wait(-1))).result is Result.TIMEOUT
    assert source.probes == []


async def test_overtime_is_the_one_way_past_the_deadline():
    wait = Wait(5)
    assert (await Source(ok(), takes=20).run(wait, overtime=30)).ok
    assert not (await Source(ok(), takes=20).run(wait, overtime=30)).ok
    assert wait.elapsed == approx(35)


async def test_a_sources_own_timeout_is_not_taken_for_the_deadline():
    with pytest.raises(TimeoutError):
        await Source(TimeoutError()).run(Wait(5))


@pytest.mark.parametrize("takes", [0, 60], ids=["resting", "probing"])
async def test_a_stop_ends_the_wait_at_once_and_the_first_one_counts(takes):
    wait = Wait(600)
    after(7, wait.stop, WITHDRAWN)
    after(7, wait.stop, cancelled("superseded", "It was superseded."))
    verdict = await Source(WATCHED, takes=takes).run(wait)
    assert (verdict.result, wait.elapsed) == ("cancelled", approx(7))
    wait.stop(ok())
    assert await Source(ok()).run(wait) is verdict


async def test_overtime_counts_from_a_stop():
    wait = Wait(600)
    after(7, wait.stop, WITHDRAWN)
    assert await Source(BUSY).run(wait, overtime=30) is WITHDRAWN
    assert wait.elapsed == approx(37)


async def test_a_refusal_from_below_the_judge_is_the_verdict():
    refusal = denied("bad_token", "No.")
    assert await Source(BUSY, Stop(refusal)).run(Wait(5)) is refusal


async def test_rests_are_a_share_of_the_time_in_the_state_within_bounds():
    source = Source(BUSY)
    await source.run(Wait(600))
    for waited, rest in source.rests:
        longest = min(max(0.15 * waited, 0.1), 10)
        assert max(0.8 * longest, 0.1) - 1e-4 <= rest <= longest + 1e-4
    assert len({round(rest, 3) for waited, rest in source.rests if waited > 100}) > 5, "no jitter"


async def test_a_new_state_is_probed_quickly_again():
    source = Source(*[BUSY] * 60, Pending("checking", "It is being checked."), ok())
    await source.run(Wait(3600))
    assert source.rests[-2][1] > 8
    assert source.rests[-1][1] == approx(0.1)


async def test_each_change_is_reported_once():
    states, other = [], Pending("busy", "It is busy with another thing.")
    await Source(BUSY, BUSY, other, other, BUSY, ok()).run(Wait(5, report=states.append))
    assert states == [BUSY, other, BUSY]


@pytest.mark.parametrize("state", [ANNOUNCED, WATCHED])
async def test_a_signal_ends_the_rest(state):
    source, wait = Source(state, ok()), Wait(600)
    after(7, wait.signal.set)
    await source.run(wait)
    assert source.probes == approx([0, 7])


async def test_a_burst_during_a_probe_causes_one_more_probe():
    source, wait = Source(WATCHED, takes=1), Wait(600)
    for tenth in range(1, 9):
        after(tenth / 10, wait.signal.set)
    await source.run(wait)
    assert source.probes == approx([0, 1])


async def test_an_announced_change_needs_a_safety_probe_about_once_a_minute():
    source = Source(ANNOUNCED)
    await source.run(Wait(600))
    assert len(source.rests) >= 7
    assert all(60 <= rest <= 75 for _, rest in source.rests)


async def test_a_queued_safety_probe_gives_way_to_a_signal():
    wait, probes = Wait(600), []

    async def observe():
        probes.append((safety_probe.get(), wait.news))
        if safety_probe.get():
            await asyncio.Event().wait()  # behind other calls
        return ok() if wait.elapsed else ANNOUNCED

    after(200, wait.signal.set)
    assert (await wait.until(observe, lambda answer: answer)).ok
    assert probes == [(False, True), (True, False), (False, True)]
    assert wait.elapsed == approx(200)


@pytest.mark.parametrize("pace", [Pace.ANNOUNCED, Pace.WATCHED])
async def test_a_known_time_is_probed_on_the_dot(pace):
    source = Source(Pending("early", "It is early.", pace=pace, due=12), ok())
    await source.run(Wait(600))
    assert source.probes == approx([0, 12])


async def test_retry_after_holds_even_against_a_signal():
    source, wait = Source(NotYet("rate_limited", "Later.", retry_after=20), ok()), Wait(600)
    after(1, wait.signal.set)
    assert (await source.run(wait)).ok
    assert source.probes == approx([0, 20])


async def test_retry_after_does_not_stretch_the_deadline():
    wait = Wait(5)
    verdict = await Source(NotYet("rate_limited", "Later.", retry_after=20)).run(wait)
    assert (verdict.result, verdict.reason, wait.elapsed) == ("timeout", "rate_limited", approx(5))


async def test_persist_repeats_until_there_is_an_answer_or_patience_ends():
    down = NotYet("unreachable", "Down.")
    assert await persist(Source(down, down, "answer").observe) == "answer"
    assert (await persist(Source(down).observe, 5)).result is Result.TIMEOUT


async def test_reads_go_out_together_and_a_failure_drops_the_rest():
    time = asyncio.get_running_loop().time
    assert await together(Source(1, takes=3).observe(), Source(2, takes=2).observe()) == [1, 2]
    assert time() == approx(3)

    before = asyncio.all_tasks()
    with pytest.raises(NotYet):
        await together(Source(1, takes=60).observe(), Source(NotYet("a", "B.")).observe())
    await asyncio.sleep(1)
    assert asyncio.all_tasks() == before


async def test_a_topic_wakes_only_its_subscribers():
    topics, mine, other, gone = Topics(), Signal(), Signal(), Signal()
    topics.subscribe(mine, "a", "b")
    topics.subscribe(other, "b")
    topics.subscribe(gone, "a")
    topics.unsubscribe(gone)
    topics.publish("a")
    assert [await each.wait(1) for each in (mine, other, gone)] == [True, False, False]
