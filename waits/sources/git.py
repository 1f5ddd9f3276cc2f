"""A repository on this machine. It is only read, never fetched."""

import asyncio
from asyncio.subprocess import DEVNULL

from waits.core.spec import reject


async def check_repository(folder: str) -> None:
    if await _git(folder, "rev-parse", "--git-dir"):
        reject(f"{folder} is not a git repository that can be read.")


async def contains(folder: str, revision: str, sha: str) -> bool | None:
    """Whether `sha` is `revision` or an ancestor of it. None if the repository lacks either."""
    return {0: True, 1: False}.get(await _git(folder, "merge-base", "--is-ancestor", sha, revision))


async def _git(folder: str, *arguments: str) -> int:
    try:
        process = await asyncio.create_subprocess_exec(
            "git", "-C", folder, *arguments, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL
        )
    except (OSError, ValueError):
        reject("git cannot be run on that folder; install it, or give --project instead.")
    return await process.wait()
