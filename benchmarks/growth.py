"""Whether a request costs more among 10,000 than among 1,000, in a real bot on its defaults.

`crowd.py` says how they get there. Memory is what the bot's process holds beyond that of a bot with
just two, which has loaded the same code. Time is that of 20 new commands on ready MRs,
one at a time: from the comment to the merge, and the CPU that the bot spends meanwhile. That is
half a second's work, in which any disturbance shows, so the two sizes take turns for five rounds.
"""

from dataclasses import astuple, dataclass
from statistics import median

from benchmarks.crowd import comes_to_rest, seed
from benchmarks.served import served, time_to_merge
from benchmarks.table import Row
from fake_gitlab import GitLab
from tests.harness import ask


@dataclass
class Cost:
    size: int
    megabytes: float
    seconds: float
    cpu_seconds: float

    def kilobytes_each(self, base):
        return 1000 * (self.megabytes - base.megabytes) / (self.size - base.size)


async def among(size):
    async with GitLab().serve() as gitlab:
        await seed(gitlab, size)
        mrs = [project.open_mr() for project in list(gitlab.projects.values())[-20:]]
        async with served(gitlab) as bot:
            await comes_to_rest(bot)
            cpu = await bot.cpu_seconds()
            times = [await time_to_merge(mr, ask) for mr in mrs]
            cpu = (await bot.cpu_seconds() - cpu) / len(mrs)
            assert await bot.metric("pinmerge_pending") == size
            return Cost(size, await bot.megabytes(), median(times), cpu)


def typical(costs):
    return Cost(*map(median, zip(*map(astuple, costs), strict=True)))


async def measure(run):
    base = await among(2)
    sizes = [max(10, run.scaled(size)) for size in (1000, 10_000)]
    rounds = [[await among(size) for size in sizes] for _ in range(run.scaled(5))]
    few, many = map(typical, zip(*rounds, strict=True))

    def compare(name, unit, ours, theirs):
        beside = f"among {few.size:,.0f}", theirs
        return Row(f"{name}, among {many.size:,.0f}", ours, unit, beside=beside, ratio_at_most=1.5)

    yield compare("Memory for each", "kB", many.kilobytes_each(base), few.kilobytes_each(base))
    yield compare("Comment to merge", "s", many.seconds, few.seconds)
    yield compare("CPU for a merge", "s", many.cpu_seconds, few.cpu_seconds)
