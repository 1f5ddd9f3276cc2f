"""GitLab's own command line client, run against the fake."""

import asyncio
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from fake_gitlab import GitLab

pytestmark = pytest.mark.real


@dataclass
class Glab:
    program: str
    home: Path
    gitlab: GitLab

    async def __call__(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        # Nothing is inherited, so that no real token, host, proxy or checkout can take part.
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "GLAB_CONFIG_DIR": str(self.home / "config"),
            "GLAB_CHECK_UPDATE": "false",
            "GLAB_SEND_TELEMETRY": "false",
            "GITLAB_HOST": self.gitlab.url,
            "GITLAB_TOKEN": self.gitlab.users["alice"].token,
            "NO_COLOR": "1",
        }
        return await asyncio.to_thread(
            subprocess.run,
            [self.program, *arguments, "--repo", self.gitlab.project.path],
            env=environment,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=30,
        )


@pytest.fixture
def glab(gitlab, tmp_path):
    program = shutil.which("glab")
    assert program, "glab is not on PATH: run these tests with `make test-real`"
    # glab takes the host from GITLAB_HOST, but plain HTTP only from its file, which must be 0600.
    host = gitlab.url.removeprefix("http://")
    config = tmp_path / "config" / "config.yml"
    config.parent.mkdir()
    config.touch(0o600)
    config.write_text(f'hosts:\n  "{host}":\n    api_protocol: http\n')
    return Glab(os.path.abspath(program), tmp_path, gitlab)


async def test_merge_with_the_right_sha_merges_it(gitlab, glab):
    mr = gitlab.open_mr()

    done = await glab("mr", "merge", "1", "--sha", mr.head, "--auto-merge=false", "--yes")

    assert done.returncode == 0, done.stderr
    assert [(merge.sha, merge.by) for merge in gitlab.merges] == [(mr.head, "alice")]
    assert [r.params["sha"] for r in gitlab.requests if r.method == "PUT"] == [mr.head]


async def test_merge_with_a_stale_sha_is_refused(gitlab, glab):
    mr = gitlab.open_mr()
    reviewed = mr.head
    mr.push(pipeline="success")

    done = await glab("mr", "merge", "1", "--sha", reviewed, "--auto-merge=false", "--yes")

    assert done.returncode == 1
    assert {r.status for r in gitlab.requests if r.method == "PUT"} == {409}
    assert mr.head in done.stderr
    assert mr.state == "opened"


async def test_a_bare_merge_note_looks_sent_but_is_swallowed(gitlab, glab):
    mr = gitlab.open_mr()

    done = await glab("mr", "note", "1", "--message", f"/merge {mr.head}")

    assert done.returncode == 0, done.stderr
    assert done.stdout.strip().endswith("#note_0")
    assert (mr.notes, mr.state) == ([], "opened")


async def test_a_mention_keeps_the_merge_note_whole(gitlab, glab):
    mr = gitlab.open_mr()

    done = await glab("mr", "note", "1", "--message", f"@pinmerge /merge {mr.head}")

    assert done.returncode == 0, done.stderr
    [note] = mr.notes
    assert (note.author, note.body) == ("alice", f"@pinmerge /merge {mr.head}")
    assert note.url in done.stdout


async def test_view_shows_the_merge_request_and_its_comments(gitlab, glab):
    mr = gitlab.open_mr(title="Add a basket")
    mr.comment("Looks good")

    done = await glab("mr", "view", "1", "--comments")

    assert done.returncode == 0, done.stderr
    assert "Add a basket" in done.stdout
    assert "Looks good" in done.stdout


async def test_view_as_json_names_the_head(gitlab, glab):
    mr = gitlab.open_mr()

    done = await glab("mr", "view", "1", "--output", "json")

    assert done.returncode == 0, done.stderr
    shown = json.loads(done.stdout)
    assert (shown["sha"], shown["detailed_merge_status"]) == (mr.head, "mergeable")
