"""Whole processes, ours and the peers', all started and timed in the same way."""

import asyncio
import os
import signal
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE

from tests.harness import PINMERGE, Finished


@dataclass
class Timed(Finished):
    seconds: float


@asynccontextmanager
async def running(*command, env=None, stdout=PIPE, stderr=PIPE):
    """A process that ends with the block at the latest, and its children with it."""
    process = await asyncio.create_subprocess_exec(
        *map(str, command), env=env, stdin=DEVNULL, stdout=stdout, stderr=stderr, process_group=0
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


async def timed(*command, env=None):
    started = time.monotonic()
    async with running(*command, env=env) as process, asyncio.timeout(120):
        stdout, stderr = await process.communicate()
    return Timed(process.returncode, stdout.decode(), stderr.decode(), time.monotonic() - started)


def account(gitlab):
    return {"GITLAB_URL": gitlab.url, "GITLAB_TOKEN": gitlab.users["pinmerge"].token}


async def pinmerge_merge(mr):
    environment = os.environ | account(mr.gitlab)
    done = await timed(PINMERGE, "merge", mr.url, "--sha", mr.head, env=environment)
    assert done.line["result"] == "ok", done
    merge_of(mr)
    return done


def merge_of(mr):
    """The fake's record of the merge, which has to be of the head and in the target branch."""
    assert mr.state == "merged", mr
    merge = next(each for each in reversed(mr.gitlab.merges) if each.mr is mr)
    assert merge.sha == mr.head and mr.project.contains(mr.target_branch, mr.head), mr
    return merge
