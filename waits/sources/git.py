"""A repository on this machine. It is only read, never fetched."""

import asyncio
import os
from asyncio.subprocess import DEVNULL, PIPE

from waits.core.spec import reject


async def check_repository(folder: str) -> None:
    code, _ = await _git(folder, "rev-parse", "--git-dir")
    if code:
        reject(f"{folder} is not a git repository that can be read.")


async def contains(folder: str, revision: str, sha: str) -> bool | None:
    """Whether `sha` is `revision` or an ancestor of it. None if the repository cannot tell."""
    found = await _is_ancestor(folder, sha, revision)
    # A shallow clone, as CI makes, also says no where it lacks the history between the two.
    if found is False and await _is_shallow(folder):
        return False if await _is_ancestor(folder, revision, sha) else None
    return found


async def _is_ancestor(folder: str, older: str, newer: str) -> bool | None:
    code, _ = await _git(folder, "merge-base", "--is-ancestor", older, newer)
    return {0: True, 1: False}.get(code)


async def _is_shallow(folder: str) -> bool:
    _, answer = await _git(folder, "rev-parse", "--is-shallow-repository")
    return answer.strip() == b"true"


async def _git(folder: str, *arguments: str) -> tuple[int, bytes]:
    try:
        process = await asyncio.create_subprocess_exec(
            *("git", "-C", os.path.expanduser(folder), *arguments),
            # A partial clone would fetch a commit that it lacks, were any protocol allowed.
            env={**os.environ, "GIT_ALLOW_PROTOCOL": ""},
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=DEVNULL,
        )
    except (OSError, ValueError):
        reject("git cannot be run on that folder; install it, or give --project instead.")
    output, _ = await process.communicate()
    return await process.wait(), output
