"""From a comment, or from a pipeline turning green, to the merge: a real bot, timed at the fake.

One MR at a time, 200 of each kind after five that warm the bot up. Round trips are counted with
100 ms added to every call, from the event up to and including the merge call.

marge-bot is asked by assignment, or waits for the pipeline already. Five of them run for each kind,
and each gets its event at a random moment within its own fifth of the polling interval.
"""

import asyncio
import math
import random
from statistics import median

from benchmarks.peers import marge
from benchmarks.served import NO_BUDGET, served, time_to_merge, turn_green
from benchmarks.table import Row, percentile
from fake_gitlab import GitLab
from tests.harness import ask, merge_calls, pending_on

LATENCY = 0.1


async def slow_peers(run):
    async def at_every_phase(trial):
        count = run.scaled(5)
        phases = ((n + random.random()) / count for n in range(count))
        return median(await asyncio.gather(*map(trial, phases)))

    asked, green = await asyncio.gather(*map(at_every_phase, (marge.asked, marge.turned_green)))
    return {ask: asked, turn_green: green}


async def prepared(gitlab, event):
    """An MR that lacks only `event`, once the bot has come to rest."""
    mr = gitlab.open_mr("running" if event is turn_green else "success")
    if event is turn_green:
        ask(mr)
        await pending_on(mr)
    await gitlab.delivered()
    await asyncio.sleep(0.01)
    return mr


async def calls_to_merge(gitlab, event):
    mr = await prepared(gitlab, event)
    gitlab.requests.clear()
    gitlab.latency = LATENCY
    await time_to_merge(mr, event)
    gitlab.latency = 0
    [merge] = merge_calls(gitlab)
    return [call for call in gitlab.requests if call.time <= merge.time]


def round_trips(calls):
    """The longest chain in which each call came after the answer to the one before."""
    count, answered = 0, -math.inf
    for call in calls:
        if call.time >= answered:
            count, answered = count + 1, call.time + LATENCY
    return count


async def measure(run):
    async with GitLab().serve() as gitlab, served(gitlab, NO_BUDGET):
        for name, event in (("Comment", ask), ("Green pipeline", turn_green)):
            times = [
                await time_to_merge(await prepared(gitlab, event), event)
                for _ in range(5 + run.scaled(200))
            ][5:]
            trips = median([round_trips(await calls_to_merge(gitlab, event)) for _ in range(3)])

            yield Row(f"{name} to merge, p50", median(times), at_most=0.04)
            if run.slow_peers:
                peer = "marge-bot", run.slow_peers[event]
                yield Row(f"{name} to merge, p50", median(times), beside=peer, ratio_at_most=0.01)
            yield Row(f"{name} to merge, p99", percentile(times, 99), at_most=0.1)
            yield Row(f"{name} to merge, round trips in sequence", trips, "", at_most=3)
