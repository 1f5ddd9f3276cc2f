"""One bot that is killed or stopped. CRASH_KILLS and CRASH_SEED set the random run."""

import asyncio
import json
import os
import random

import pytest

from tests.bot.processes.fleet import PATIENCE, ends_once, hold
from tests.harness import ask, pending_on, replies

pytestmark = pytest.mark.real_time

KILLS = int(os.environ.get("CRASH_KILLS", 3))
SEED = int(os.environ.get("CRASH_SEED", 1))

# Kills gather around these calls: spread evenly, nearly all would hit a bot that only reads.
LANDMARKS = [None, ("GET", r"/merge_requests/\d+$"), ("PUT", "/merge$"), ("POST", "/notes$")]


async def random_moment(gitlab, dice):
    if landmark := dice.choice(LANDMARKS):
        reached = asyncio.Event()
        gitlab.before(*landmark, reached.set)
        await asyncio.wait_for(reached.wait(), PATIENCE)
    await asyncio.sleep(dice.uniform(0, 0.02 if landmark else 0.3))


async def test_kills_at_random_moments_lose_nothing_and_double_nothing(gitlab, fleet):
    dice, good, red = random.Random(SEED), [], []
    gitlab.latency = 0.005
    fleet.configure('projects = ["shop/api"]')
    for _ in range(KILLS):
        bot = fleet.hook_up(await fleet.start())
        ready, slow, failing = map(gitlab.open_mr, ["success", "running", "running"])
        for mr in dice.sample([ready, slow, failing], 3):
            ask(mr)
        later = asyncio.get_running_loop().call_later
        later(dice.uniform(0, 2), slow.pipeline.set_status, "success")
        later(dice.uniform(0, 2), failing.pipeline.set_status, "failed")
        good += [ready, slow]
        red += [failing]
        await random_moment(gitlab, dice)
        await bot.kill()
    last = fleet.hook_up(await fleet.start())

    await ends_once(*good)
    await ends_once(*red, result="failed")
    last.process.terminate()
    assert await last.ended() == 0
    assert {len(replies(mr)) for mr in good + red} == {1}
    log = map(json.loads, (await fleet.cli.run("log", "--json")).stdout.splitlines())
    expected = [(mr.iid, "ok" if mr in good else "failed") for mr in good + red]
    assert sorted((record["iid"], record["result"]) for record in log) == sorted(expected)


async def test_an_acknowledged_command_needs_no_sweep_after_a_kill(gitlab, fleet):
    fleet.forbid_sweeps()
    bot = fleet.hook_up(await fleet.start())
    outage = gitlab.fail("*", "", 502, times=None)
    mr = gitlab.open_mr()
    ask(mr)
    await gitlab.delivered()
    await bot.kill()
    outage.clear()

    await fleet.start()

    await ends_once(mr)


async def test_sigterm_sees_a_merge_through_and_leaves_the_rest_for_the_next_start(gitlab, fleet):
    fleet.forbid_sweeps()
    bot = fleet.hook_up(await fleet.start())
    ready, slow = gitlab.open_mr(), gitlab.open_mr(pipeline="running")
    ask(slow)
    await pending_on(slow, timeout=PATIENCE)
    called, release = hold(gitlab.before, "PUT", "/merge$")
    ask(ready)
    await called()

    bot.process.terminate()
    await bot.says("finishing what is in flight")
    await bot.stops_listening()
    release()

    assert await bot.ended() == 0
    assert [line["result"] for line in replies(ready) + replies(slow)] == ["ok", "pending"]
    slow.pipeline.set_status("success")
    await fleet.start()
    await ends_once(ready, slow)


async def test_the_sweep_alone_merges_where_no_webhook_can_come(gitlab, fleet):
    fleet.configure('projects = ["shop/api"]\nsweep_interval = "1s"')
    first_sweep, release = hold(gitlab.after, "GET", "/merge_requests$")
    await fleet.start(PINMERGE_WEBHOOK_SECRET=None)
    await first_sweep()
    mr = gitlab.open_mr()
    ask(mr)
    release()

    await ends_once(mr)
