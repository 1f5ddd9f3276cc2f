"""How long work stops when the replica in charge fails.

Two bots share a PostgreSQL on loopback. At the moment of the failure, a ready MR is asked for
through the standby. The times run from that moment, over five failures of each kind.
"""

import asyncio
import random
import signal
import time
from contextlib import aclosing, redirect_stdout
from pathlib import Path
from statistics import median

from benchmarks.commands import account
from benchmarks.table import Row
from fake_gitlab import GitLab
from tests.bot.processes.fleet import IN_CHARGE, Fleet, ends_once
from tests.harness import Cli, ask
from tests.real.postgres import Postgres
from tests.real.postgres_relay import relay_to
from tests.real.programs import Programs

FAILURES = {
    "SIGTERM": lambda process, relay: process.terminate(),
    "SIGKILL": lambda process, relay: process.kill(),
    "connection closed": lambda process, relay: relay.cut(),
    "connection silent": lambda process, relay: relay.silence(),
    "SIGSTOP": lambda process, relay: process.send_signal(signal.SIGSTOP),
}


async def hand_over(database_url, fail):
    """Seconds until the standby is in charge, and until the MR is merged."""
    async with GitLab().serve() as gitlab, relay_to(database_url) as relay:
        cli = Cli(**account(gitlab))
        async with aclosing(Fleet(gitlab, cli, database_url)) as fleet:
            active = await fleet.start(PINMERGE_DATABASE_URL=relay.url)
            await active.says(IN_CHARGE)
            standby = fleet.hook_up(await fleet.start())
            mr = gitlab.open_mr()
            await asyncio.sleep(random.uniform(0.5, 1))  # anywhere between two heartbeats
            assert IN_CHARGE not in standby.log
            failed = time.monotonic()
            fail(active.process, relay)
            ask(mr)
            await standby.says(IN_CHARGE)
            in_charge = time.monotonic() - failed
            await gitlab.until(lambda: gitlab.merges, 30)
            merged = time.monotonic() - failed
            await ends_once(mr)
            return in_charge, merged


async def measure(run):
    with Programs(Path.cwd()) as programs:
        postgres = Postgres(programs)
        for failure, fail in FAILURES.items():
            with redirect_stdout(None):  # a fleet prints its logs
                runs = [
                    await hand_over(postgres.new_database(), fail) for _ in range(run.scaled(5))
                ]
            in_charge, merged = zip(*runs, strict=True)
            for name, times in (("standby in charge", in_charge), ("MR merged", merged)):
                yield Row(f"{failure}: {name}", median(times))
                yield Row(f"{failure}: {name}, slowest", max(times))
