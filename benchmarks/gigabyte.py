"""Peak memory while searching 1 GB of log, in a file and from a pod through a real API server.

Only the last line matches. The peak is the kernel's own high-water mark, read every 10 ms.
"""

import asyncio
import json
import re
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.cluster import real_cluster
from benchmarks.commands import running
from benchmarks.table import Row
from tests.harness import PINMERGE
from tests.real.control_plane import now
from tests.real.kubelet import Kubelet

LINE = (
    b'level=info msg="request served" method=GET path=/api/basket/items status=200 took=12ms ok\n'
)
LAST_LINE = "listening on :8080"


def log(megabytes, stamp=b""):
    block = (stamp + LINE) * (1_000_000 // len(LINE) + 1)
    return [block] * megabytes + [stamp + LAST_LINE.encode() + b"\n"]


class LoudKubelet(Kubelet):
    """Streams the log at the reader's pace, where its parent would buffer all of it."""

    def __init__(self, cluster, megabytes):
        super().__init__(cluster)
        self._megabytes = megabytes

    async def _send(self, writer, container, query):
        stamp = f"{now()} ".encode() if query.get("timestamps") else b""
        for block in log(self._megabytes, stamp):
            writer.write(b"%x\r\n%s\r\n" % (len(block), block))
            await writer.drain()
        await asyncio.Event().wait()


async def search(*arguments):
    """The peak in MB, and the seconds."""
    started, peak = time.monotonic(), None
    command = PINMERGE, "wait", *arguments, "--match", r"listening on :\d+", "--quiet"
    async with running(*command) as process:
        while process.returncode is None:
            with suppress(OSError, TypeError):  # it has just ended
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
            await asyncio.sleep(0.01)
        verdict = json.loads(await process.stdout.read())
    assert (verdict["result"], verdict.get("line")) == ("ok", LAST_LINE), verdict
    return peak, time.monotonic() - started


async def measure(run):
    megabytes = run.scaled(1000)
    with open("big.log", "wb") as file:
        file.writelines(log(megabytes))
    searches = {"File": await search("file", "big.log")}
    async with real_cluster() as cluster, LoudKubelet(cluster, megabytes).serve() as kubelet:
        await kubelet.run("web")
        searches["Pod log"] = await search("logs", "web")

    for source, (peak, seconds) in searches.items():
        yield Row(f"{source} of {megabytes:,} MB, peak memory", peak, "MB", at_most=100)
        yield Row(f"{source} of {megabytes:,} MB, whole process", seconds)
