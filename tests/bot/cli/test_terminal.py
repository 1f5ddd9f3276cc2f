import asyncio
import json
import os
import pty
import re

import pytest

from bot.cli import COMMANDS
from tests.harness import PINMERGE, SECRET, ask, verdict_on

pytestmark = pytest.mark.real_time


async def test_on_a_terminal_a_wait_is_one_live_line_that_is_gone_afterwards(tmp_path):
    ours, theirs = pty.openpty()
    process = await asyncio.create_subprocess_exec(
        *(PINMERGE, "wait", "file", tmp_path / "a\x1b[2Jb", "--match", "x", "--timeout", "2s"),
        env={**os.environ, "TERM": "xterm"},
        stdout=asyncio.subprocess.PIPE,
        stderr=theirs,
    )
    stdout, _ = await process.communicate()
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)

    assert json.loads(stdout)["result"] == "timeout"
    assert len(set(re.findall(r"\[(\d)s left\] not_found: There is no ", shown))) > 1
    assert shown.endswith("\r\x1b[K")
    assert "\n" not in shown
    assert "\x1b[2J" not in shown


@pytest.mark.parametrize("command", COMMANDS)
async def test_every_help_has_an_example(cli, command):
    done = await cli.run(command, "--help")
    assert done.code == 0
    assert re.search(rf"(?s)(example.*|\$ )pinmerge {command}\b", done.stdout)


async def test_a_mistyped_command_suggests_the_nearest(cli):
    done = await cli.run("doctr")
    assert (done.code, done.stdout) == (2, "")
    assert done.stderr.endswith("did you mean doctor?\n")


async def test_the_json_log_has_a_line_for_each_state_and_no_secret(gitlab, cli):
    process, url = await cli.serve("--log-format", "json")
    gitlab.project.add_hook(f"{url}/webhook", SECRET)
    mr = gitlab.open_mr(title="A title of somebody else's")
    await verdict_on(mr, ask(mr), timeout=30)
    process.terminate()
    log = (await cli.finish(process)).stderr

    states = [each for each in map(json.loads, log.splitlines()) if each.get("request") == 1]
    assert [each["reason"] or each["result"] for each in states] == ["accepted", "merging", "ok"]
    assert {(each["mr"], each["requester"]) for each in states} == {("shop/api!1", "alice")}
    assert not any(text in log for text in (SECRET, gitlab.users["pinmerge"].token, mr.title))
