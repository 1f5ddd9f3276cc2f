"""A storm of webhooks at a real bot on its default settings.

The fake plays 150 MRs in ten projects, each with a push, a pipeline of 20 jobs and two comments,
and every third with a command. Their 10,000 or so webhooks are held back, then sent by 32 senders
as fast as the bot answers, each on a new connection, as GitLab does. The bot merges meanwhile.
No sweep runs, since it would find a lost command again.
"""

import asyncio
from contextlib import suppress

from benchmarks.flood import flood
from benchmarks.served import merged_by_bot, served
from benchmarks.table import Row, percentile
from fake_gitlab import GitLab
from tests.harness import ask


def play(project):
    mr = project.open_mr("pending")
    mr.comment("Could you have a look at this?", by="dev")
    jobs = [mr.pipeline.add_job(f"job-{n}", "pending") for n in range(19)]
    for status in ("running", "success"):
        for job in jobs:
            job.set_status(status)
        mr.pipeline.set_status(status)
    mr.comment("Looks good to me.")
    return mr


async def measure(run):
    async with GitLab().serve() as gitlab:
        projects = [gitlab.add_project(f"shop/service-{n}") for n in range(10)]
        async with served(gitlab, 'sweep_interval = "1h"'):
            held, asked, at_once = [], [], gitlab.hook_delays
            gitlab.hook_delays = lambda delivery: held.append(delivery) or []
            for n in range(run.scaled(150)):
                mr = play(projects[n % len(projects)])
                if n % 3 == 0:
                    asked.append(ask(mr).mr)
            gitlab.hook_delays = at_once

            times, seconds = await flood(held, senders=32)
            with suppress(TimeoutError):
                async with asyncio.timeout(60):
                    for mr in asked:
                        await merged_by_bot(mr)
    lost = sum(mr.state != "merged" for mr in asked)

    yield Row(f"Acknowledged, of {len(times):,}", len(times) / seconds, "a second", at_least=1500)
    yield Row("Time to acknowledge, p99", percentile(times, 99), at_most=0.1)
    yield Row(f"Commands lost, of {len(asked)}", lost, "", at_most=0)
