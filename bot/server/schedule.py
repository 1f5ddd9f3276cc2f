"""The calendar work: sweeping and pruning."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from bot.keeper.keeper import Keeper
from waits.core.times import HOUR, utc_now
from waits.core.verdict import NotYet


@contextmanager
def scheduled(keeper: Keeper) -> Iterator[None]:
    async def sweep() -> None:
        if keeper.shift:
            keeper.shift.sweep()

    async def prune() -> None:
        with suppress(NotYet):  # the store has logged it, and there is a next time
            if keeper.shift:
                await keeper.shift.prune()

    # By default a job that is a second late, behind a busy loop, would be dropped.
    defaults = {"misfire_grace_time": None, "coalesce": True}
    scheduler = AsyncIOScheduler(timezone=UTC, job_defaults=defaults)
    for job, seconds in ((sweep, keeper.config.sweep_interval), (prune, HOUR)):
        scheduler.add_job(job, "interval", seconds=seconds, next_run_time=utc_now())
    scheduler.start()
    try:
        yield
    finally:
        scheduler.shutdown(wait=False)
