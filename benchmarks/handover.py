"""How long work stops when the replica in charge fails: `python -m benchmarks.handover [RUNS]`.

Two bots share a PostgreSQL on loopback. At the moment of the failure, a ready MR is asked for
through the standby. The times run from that moment.
"""

import asyncio
import random
import signal
import statistics
import sys
import tempfile
import time
from contextlib import aclosing, chdir, redirect_stdout
from pathlib import Path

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
        cli = Cli(GITLAB_URL=gitlab.url, GITLAB_TOKEN=gitlab.users["pinmerge"].token)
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


def main(runs):
    print("| Failure | Standby in charge | MR merged |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Programs(Path(folder)) as programs:
        postgres = Postgres(programs)
        for name, fail in FAILURES.items():
            with redirect_stdout(None):
                times = [asyncio.run(hand_over(postgres.new_database(), fail)) for _ in range(runs)]
            cells = (
                f"{statistics.median(each):.2f} / {max(each):.2f} s"
                for each in zip(*times, strict=True)
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
