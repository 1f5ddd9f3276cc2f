import asyncio

import pytest
from pytest import approx

from waits.core.engine import safety_probe
from waits.core.verdict import NotYet
from waits.sources.gitlab.budget import Budget, chore


def now():
    return asyncio.get_running_loop().time()


async def spend(budget, calls=1, kind=None, log=None):
    if kind:
        kind.set(True)
    for _ in range(calls):
        await budget.spend()
        if log is not None:
            log.append(kind)
    return now()


async def empty_budget():
    budget = Budget(60)
    await spend(budget, 60)
    return budget


async def test_a_minute_of_calls_may_burst_and_the_rest_keep_the_rate():
    budget = Budget(60)
    assert await spend(budget, 60) == 0
    assert budget.used == 1
    assert await spend(budget, 30) == approx(30, abs=0.1)


async def test_idle_time_saves_no_more_than_a_minute():
    budget = Budget(60)
    await asyncio.sleep(600)
    assert await spend(budget, 70) == approx(610, abs=0.1)


async def test_without_a_limit_nothing_waits():
    assert await spend(Budget(None), 500) == 0


async def test_events_go_first_but_chores_are_sure_of_a_fifth():
    budget, log = await empty_budget(), []
    await asyncio.gather(*(spend(budget, 1, kind, log) for kind in [chore, None] * 50))
    assert log[0] is None
    assert log[:50].count(chore) == 10


async def test_safety_probes_leave_half_for_the_next_burst():
    budget = Budget(60)
    probes = asyncio.create_task(spend(budget, 1000, safety_probe))
    await asyncio.sleep(100)
    assert await spend(budget, 30) == approx(100)
    probes.cancel()


async def test_a_reading_waits_once_and_returns_what_it_did_not_use():
    budget = await empty_budget()
    async with budget.reserve(6):
        assert now() == approx(6, abs=0.1)
        assert await spend(budget, 2) == approx(6, abs=0.1)
    assert await spend(budget, 4) == approx(6, abs=0.1)


async def test_the_merge_call_is_counted_but_never_delayed():
    budget = await empty_budget()
    budget.charge()
    assert await spend(budget) == approx(2, abs=0.1)


async def test_a_caller_that_gives_up_costs_the_next_nothing():
    budget = await empty_budget()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(spend(budget), 0.5)
    assert await spend(budget) == approx(1, abs=0.1)


async def test_a_throttle_holds_every_caller():
    budget = Budget(60)
    budget.hold(20)
    with pytest.raises(NotYet) as held:
        await budget.spend()
    assert held.value.pending.hold == 20
    await asyncio.sleep(20)
    await budget.spend()
