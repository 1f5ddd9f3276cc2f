"""10,000 pending requests and waits, in a real bot on its default settings.

`crowd.py` says how they get there. The restart is timed from the start of the process. Rest is the
20 s after the opening burst of probes. The budget allows 1,200 calls a minute, and a minute's worth
in a burst. Then the last 20 requests' pipelines turn green in turn, each in another project.
"""

import asyncio
import time
from statistics import median

from benchmarks.commands import merge_of
from benchmarks.crowd import comes_to_rest, seed
from benchmarks.served import served, time_to_merge, turn_green
from benchmarks.table import Row
from bot.config import Config
from fake_gitlab import GitLab

BUDGET = Config().requests_per_minute


async def at_rest(bot, gitlab, seconds):
    """The bot's share of a core, and its calls a minute."""
    await comes_to_rest(bot)
    cpu, calls = await bot.cpu_seconds(), len(gitlab.requests)
    await asyncio.sleep(seconds)
    return (await bot.cpu_seconds() - cpu) / seconds, (len(gitlab.requests) - calls) * 60 / seconds


async def measure(run):
    size = run.scaled(10_000)
    async with GitLab().serve() as gitlab:
        first, *others = await seed(gitlab, size)
        started = time.monotonic()
        async with served(gitlab) as bot:
            ready = time.monotonic() - started
            await time_to_merge(first, turn_green)

            core, calls_a_minute = await at_rest(bot, gitlab, seconds=max(5, run.scaled(20)))
            megabytes = await bot.megabytes()
            assert await bot.metric("pinmerge_pending") == size - 1

            times = [await time_to_merge(mr, turn_green) for mr in others[-20:]]
            allowed = BUDGET * (1 + (time.monotonic() - started) / 60)
            calls = len(gitlab.requests)

    yield Row(f"Memory with {size:,} pending", megabytes, "MB", at_most=300)
    yield Row("CPU at rest", 100 * core, "% of a core", at_most=5)
    yield Row("Calls at rest", calls_a_minute, "a minute", beside=("budget", BUDGET))
    yield Row("Calls in all", calls, "", beside=("budget with burst", allowed), ratio_at_most=1)
    yield Row("Green pipeline to merge", median(times), at_most=0.1)
    yield Row("Green pipeline to merge, slowest", max(times), at_most=0.1)
    yield Row("Restart to ready", ready, at_most=10)
    yield Row("Restart to the first merge", merge_of(first).time - started, at_most=10)
