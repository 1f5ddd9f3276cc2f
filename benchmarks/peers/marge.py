"""The real marge-bot on its default settings, with one MR that needs no rebase.

The fake's commits have no content, so a bare repository is the remote, and the fake is told its
SHAs. A `phase` is a share of marge-bot's polling interval, from 0 to 1.
"""

import asyncio
import os
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.commands import merge_of, running
from fake_gitlab import GitLab
from fake_gitlab.model.commits import Commit

POLLS_ASSIGNMENTS = 30
POLLS_PIPELINES = 10


async def asked(phase):
    """Seconds from the assignment of a ready MR to its merge."""
    async with GitLab().serve() as gitlab, marge_with(gitlab, "success") as mr:
        await _has_polled(gitlab, "/v4/merge_requests")
        await asyncio.sleep(phase * POLLS_ASSIGNMENTS)
        return await _time_to_merge(mr, lambda: mr.assign("pinmerge"))


async def turned_green(phase):
    """Seconds from the success of an assigned MR's pipeline to its merge."""
    async with GitLab().serve() as gitlab, marge_with(gitlab, "running") as mr:
        gitlab.project.only_allow_merge_if_pipeline_succeeds = True  # or it would not wait
        mr.assign("pinmerge")
        await _has_polled(gitlab, "/pipelines")
        await asyncio.sleep(phase * POLLS_PIPELINES)
        return await _time_to_merge(mr, lambda: mr.pipeline.set_status("success"))


@asynccontextmanager
async def marge_with(gitlab, pipeline):
    assert "MARGE" in os.environ, "MARGE has to name marge-bot's executable; `make bench` sets it"
    home = Path(tempfile.mkdtemp(dir=Path.cwd()))
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "TMPDIR": str(home),
        "GIT_ALLOW_PROTOCOL": "file",
        "GIT_CONFIG_NOSYSTEM": "1",
        "MARGE_AUTH_TOKEN": gitlab.users["pinmerge"].token,
    }
    _make_remote(gitlab, home, environment)
    command = os.environ["MARGE"], "--gitlab-url", gitlab.url, "--use-https"
    with (home / "log").open("wb") as log:
        async with running(*command, env=environment, stdout=log, stderr=log):
            try:
                yield gitlab.open_mr(pipeline, source="feature")
            except TimeoutError:
                raise AssertionError(f"marge-bot stalled:\n{(home / 'log').read_text()}") from None


def _make_remote(gitlab, home, environment):
    def git(*arguments):
        command = ["git", "--git-dir", remote, *arguments]
        return subprocess.check_output(command, env=environment, input="", text=True).strip()

    project, remote = gitlab.project, home / "remote.git"
    url = project.url.replace("://", f"://oauth2:{environment['MARGE_AUTH_TOKEN']}@")
    (home / ".gitconfig").write_text(
        f'[url "{remote}"]\ninsteadOf = {url}.git\n[user]\nname = Dev\nemail = dev@example.com\n'
    )
    git("init", "--bare", "--initial-branch", "main")
    parents = ()
    for depth, branch in enumerate(("main", "feature"), start=1):
        sha = git("commit-tree", git("mktree"), "-m", branch, *(f"-p{each}" for each in parents))
        git("update-ref", f"refs/heads/{branch}", sha)
        gitlab.commits[sha] = Commit(sha, parents, branch, "dev", gitlab.now(), depth)
        project.move_branch(branch, sha, by="dev")
        parents = (sha,)


async def _has_polled(gitlab, path):
    await gitlab.until(lambda: any(c.path.endswith(path) and c.status for c in gitlab.requests), 60)


async def _time_to_merge(mr, event):
    started = time.monotonic()
    event()
    await mr.gitlab.until(lambda: mr.state == "merged", 60)
    return merge_of(mr).time - started
