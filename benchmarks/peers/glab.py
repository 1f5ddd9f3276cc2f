"""GitLab's own client: by itself, and in the retry scripts that agents write around it."""

import os
import shlex
import tempfile
from pathlib import Path

from benchmarks.commands import merge_of, timed
from tests.real.programs import program

SCRIPTS = {
    "script, sleeping first": "until sleep 20; {merge}; do :; done",
    "script, trying first": "until {merge}; do sleep 20; done",
}


class Glab:
    def __init__(self, gitlab):
        home = Path(tempfile.mkdtemp(dir=Path.cwd()))
        # glab takes the host from GITLAB_HOST, but plain HTTP only from its file.
        host = gitlab.url.removeprefix("http://")
        (home / "config.yml").touch(0o600)
        (home / "config.yml").write_text(f'hosts:\n  "{host}":\n    api_protocol: http\n')
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "GLAB_CONFIG_DIR": str(home),
            "GLAB_CHECK_UPDATE": "false",
            "GLAB_SEND_TELEMETRY": "false",
            "GITLAB_HOST": gitlab.url,
            "GITLAB_TOKEN": gitlab.users["alice"].token,
        }

    async def merge(self, mr):
        return await timed(*_merge_command(mr), env=self._environment)

    async def retry(self, mr, script):
        """Seconds that one of the `SCRIPTS` takes."""
        text = SCRIPTS[script].format(merge=shlex.join(_merge_command(mr)))
        done = await timed("sh", "-c", text, env=self._environment)
        merge_of(mr)
        return done.seconds


def _merge_command(mr):
    arguments = f"mr merge {mr.iid} --repo {mr.project.path} --sha {mr.head} --auto-merge=false"
    return [program("glab"), *arguments.split(), "--yes"]
