"""`pinmerge serve` as real processes, and what GitLab has to show once they are done."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path

import httpx

from tests.harness import SECRET, merge_calls, replies, verdict_on

PATIENCE = 45
"""Seconds. Less than a safety probe takes to come, so that one cannot hide a lost event."""
IN_CHARGE = "this replica is in charge"
DEPOSED = "no longer in charge"


class Replica:
    def __init__(self, process):
        self.process = process
        self.log = ""
        self.url = None
        self._spoke = asyncio.Condition()
        self._reading = asyncio.create_task(self._read())

    async def says(self, words, times=1):
        async with asyncio.timeout(PATIENCE), self._spoke:
            await self._spoke.wait_for(
                lambda: self.log.count(words) >= times or self.process.stderr.at_eof()
            )
        assert self.log.count(words) >= times, self.log

    async def readiness(self):
        async with httpx.AsyncClient(verify=False, timeout=PATIENCE) as http:
            return (await http.get(f"{self.url}/readyz")).status_code

    async def stops_listening(self):
        with suppress(httpx.TransportError):
            while await self.readiness():
                await asyncio.sleep(0.05)

    async def kill(self):
        self.process.kill()
        await self.ended()

    async def ended(self):
        await asyncio.wait_for(self._reading, PATIENCE)
        return await self.process.wait()

    async def _read(self):
        while not self.process.stderr.at_eof():
            self.log += (await self.process.stderr.readline()).decode()
            async with self._spoke:
                self._spoke.notify_all()


class Fleet:
    """Bots on one database. The seeded project's webhook goes to one of them at a time."""

    def __init__(self, gitlab, cli, database_url):
        self.gitlab = gitlab
        self.cli = cli
        self.replicas = []
        self.hook = None
        self.configure("")
        cli.environ |= {
            "PINMERGE_DATABASE_URL": database_url,
            "PINMERGE_WEBHOOK_SECRET": SECRET,
            "PINMERGE_CONFIG": "pinmerge.toml",
        }

    def configure(self, settings):
        Path("pinmerge.toml").write_text(f"requests_per_minute = 60000\n{settings}")

    async def start(self, **environ):
        replica = Replica(await self.cli.start("serve", "--port", 0, **environ))
        self.replicas.append(replica)
        await replica.says("listening on")
        replica.url = re.search(r"listening on (\S+)", replica.log)[1]
        return replica

    def hook_up(self, replica):
        self.hook = self.hook or self.gitlab.project.add_hook("", SECRET)
        self.hook.url = f"{replica.url}/webhook"
        return replica

    def forbid_sweeps(self):
        """So that what a sweep would find again cannot hide a loss."""
        self.gitlab.fail("GET", "/merge_requests$", 503, times=None)

    async def aclose(self):
        for replica in self.replicas:
            if replica.process.returncode is None:
                await replica.kill()
            print(replica.log)  # pytest shows it if the test has failed


def hold(stage, method, pattern):
    """Stop the next such call at `gitlab.before` or `.after`. Returns (arrived, release)."""
    arrived, release = asyncio.Event(), asyncio.Event()

    async def wait():
        arrived.set()
        await release.wait()

    stage(method, pattern, wait)
    return lambda: asyncio.wait_for(arrived.wait(), PATIENCE), release.set


async def ends_once(*mrs, result="ok"):
    """Each has its verdict in a single reply, and no merge call follows the one that merged."""
    for mr in mrs:
        await verdict_on(mr, timeout=PATIENCE)
    for mr in mrs:
        path = f"/merge_requests/{mr.iid}/merge"
        statuses = [call.status for call in merge_calls(mr.gitlab) if call.path.endswith(path)]
        assert [line["result"] for line in replies(mr)] == [result], f"!{mr.iid}"
        if result == "ok":
            assert (mr.state, statuses.count(200), statuses[-1]) == ("merged", 1, 200)
        else:
            assert (mr.state, statuses) == ("opened", [])
