import asyncio
import re
from dataclasses import dataclass
from importlib import import_module

import httpx
import pytest

from tests.harness import SECRET


@dataclass
class Said:
    code: int
    text: str

    def checks(self, label):
        return re.findall(rf"^  {label} +(\w+)", self.text, re.MULTILINE)

    @property
    def outcome(self):
        return self.code, self.checks("FAIL")


class Receiver(httpx.AsyncBaseTransport):
    """Stands wherever a hook points, so that no delivery leaves the process."""

    def __init__(self):
        self.status = 202
        self.text = ""

    async def handle_async_request(self, request):
        if self.status is None:
            raise httpx.ConnectError("Connection refused")
        return httpx.Response(self.status, text=self.text)


@pytest.fixture
def receiver(gitlab):
    gitlab.hook_transport = Receiver()
    return gitlab.hook_transport


@pytest.fixture
def run(gitlab, receiver, monkeypatch, capsys):
    """Runs a command in a thread, which is quicker than a process."""
    monkeypatch.setenv("GITLAB_URL", gitlab.url)
    monkeypatch.setenv("GITLAB_TOKEN", gitlab.users["pinmerge"].token)
    monkeypatch.setenv("PINMERGE_WEBHOOK_SECRET", SECRET)

    async def run(command, *arguments):
        code = await asyncio.to_thread(import_module(f"bot.cli.{command}").main, list(arguments))
        said = Said(code, "".join(capsys.readouterr()))
        assert SECRET not in said.text
        assert "glpat" not in said.text
        return said

    return run
