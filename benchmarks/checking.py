"""An MR that GitLab is still checking, merged from the command line.

As in GitLab, the check starts with the first read of the MR. It takes 5 s, and for pinmerge from
4.5 to 5.5 s, so that its end meets the probes at every phase. Trials overlap, each with a fake of
its own, and start far enough apart that their start-ups do not. Each peer runs once.
"""

import asyncio
from contextlib import asynccontextmanager
from statistics import median

from benchmarks.commands import merge_of, pinmerge_merge
from benchmarks.peers.glab import SCRIPTS, Glab
from benchmarks.table import Row
from fake_gitlab import GitLab


@asynccontextmanager
async def being_checked(seconds=5):
    # Current releases would let the merge call run the check at once; these refuse until its end.
    async with GitLab(check_order="older").serve() as gitlab:
        gitlab.check_seconds = seconds
        mr = gitlab.open_mr()
        mr.uncheck()
        yield mr


async def slow_peers(run):
    async def alone():
        async with being_checked() as mr:
            done = await Glab(mr.gitlab).merge(mr)
            return "glab", done.seconds if mr.state == "merged" else "gives up"

    async def retry(script):
        async with being_checked() as mr:
            return script, await Glab(mr.gitlab).retry(mr, script)

    return await asyncio.gather(alone(), *map(retry, SCRIPTS))


async def trial(start, seconds):
    await asyncio.sleep(start)
    async with being_checked(seconds) as mr:
        done = await pinmerge_merge(mr)
    path = f"/merge_requests/{mr.iid}"
    reads = [call for call in mr.gitlab.requests if call.path.endswith(path)]
    delay = merge_of(mr).time - (reads[0].time + seconds)
    assert delay > 0
    return done.seconds, delay, len(reads)


async def measure(run):
    count = run.scaled(11)
    trials = (trial(start=0.5 * n, seconds=4.5 + (n + 0.5) / count) for n in range(count))
    wholes, delays, reads = zip(*await asyncio.gather(*trials), strict=True)

    yield Row("From the check's end to the merge", median(delays), at_most=0.5)
    yield Row("Reads of the MR, most", max(reads), "", at_most=30)
    for peer in run.slow_peers or [None]:
        yield Row("Whole process", median(wholes), beside=peer)
