"""Whole processes, ours and the peers', all started and timed in the same way."""

import asyncio
import os
import random
import signal
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE, STDOUT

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


async def time_to_notice(change, *command, says='"result": "ok"'):
    """Seconds from the start of `change` until a waiting command prints `says`, and until it exits.

    The change comes at a random moment, shortly after the command's first line.
    """
    async with running(*command, stderr=STDOUT) as process, asyncio.timeout(60):
        said = [await process.stdout.readline()]
        await asyncio.sleep(random.uniform(0.1, 0.2))
        assert process.returncode is None and says.encode() not in said[0], said
        started = time.monotonic()
        changing = asyncio.create_task(change())
        while said[-1] and says.encode() not in said[-1]:
            said.append(await process.stdout.readline())
        printed = time.monotonic() - started
        assert await process.wait() == 0 and said[-1], said
        exited = time.monotonic() - started
        await changing
    return printed, exited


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
