"""The least that a Python client on asyncio and httpx can do: one read, one merge, no checks."""

import sys

from benchmarks.commands import merge_of, timed

_PROGRAM = """
import gc, os, sys
gc.disable()
sys.modules["httpx._main"] = None
import asyncio, httpx

async def merge(url, token):
    http = httpx.AsyncClient(headers={"Private-Token": token}, verify=False)
    await http.put(f"{url}/merge", json={"sha": (await http.get(url)).json()["sha"]})
    os._exit(0)

asyncio.run(merge(*sys.argv[1:]))
"""


async def merge(mr):
    """Seconds that the whole process takes."""
    url = f"{mr.gitlab.url}/api/v4/projects/{mr.project.id}/merge_requests/{mr.iid}"
    done = await timed(sys.executable, "-c", _PROGRAM, url, mr.gitlab.users["pinmerge"].token)
    merge_of(mr)
    return done.seconds
