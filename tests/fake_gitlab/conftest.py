"""Two kinds of client for the fake on its loopback port, and a receiver for its webhooks."""

import asyncio
import json
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import httpx
import pytest
from gitlab import Gitlab

from fake_gitlab import GitLab, MergeRequest


@pytest.fixture
def sign_in(gitlab):
    """Make python-gitlab clients. They block, so their calls belong in `to_thread`."""
    with ExitStack() as clients:

        def sign_in(name: str) -> Gitlab:
            client = Gitlab(gitlab.url, private_token=gitlab.users[name].token, timeout=5)
            client.session.trust_env = False
            return clients.enter_context(client)

        yield sign_in


@pytest.fixture
def project(sign_in):
    """python-gitlab's handle on the seeded project, as the Maintainer alice."""
    return sign_in("alice").projects.get("shop/api", lazy=True)


@pytest.fixture
async def http(gitlab):
    # There is no TLS here, and loading the certificate store would be most of each test's time.
    async with httpx.AsyncClient(base_url=gitlab.url, verify=False, trust_env=False) as client:
        yield client


@dataclass
class Api:
    """Plain calls under the seeded project, for tests about the exact status and body."""

    gitlab: GitLab
    http: httpx.AsyncClient

    async def __call__(self, method: str, path: str, by: str = "alice", **params) -> httpx.Response:
        return await self.http.request(
            method,
            f"/api/v4/projects/shop%2Fapi/{path}",
            headers={"PRIVATE-TOKEN": self.gitlab.users[by].token},
            **{"params" if method == "GET" else "json": params},
        )

    async def read(self, mr: MergeRequest, by: str = "alice") -> dict:
        return (await self("GET", f"merge_requests/{mr.iid}", by)).raise_for_status().json()

    async def status(self, mr: MergeRequest, by: str = "alice") -> str:
        return (await self.read(mr, by))["detailed_merge_status"]

    async def merge(self, mr: MergeRequest, by: str = "alice", **params) -> httpx.Response:
        return await self("PUT", f"merge_requests/{mr.iid}/merge", by, **{"sha": mr.head, **params})

    async def comment(self, mr: MergeRequest, body: str, **params) -> httpx.Response:
        return await self("POST", f"merge_requests/{mr.iid}/notes", body=body, **params)


@pytest.fixture
def api(gitlab, http):
    return Api(gitlab, http)


@dataclass
class Received:
    headers: dict[str, str]
    body: bytes

    @property
    def event(self) -> str:
        return self.headers["x-gitlab-event"]

    @property
    def payload(self) -> dict:
        return json.loads(self.body)


@dataclass
class Receiver:
    gitlab: GitLab
    url: str = ""
    status: int = 200
    inbox: list[Received] = field(default_factory=list)
    arrived: asyncio.Event = field(default_factory=asyncio.Event)

    async def take(self) -> list[Received]:
        """Everything sent since the last call, once nothing is on its way."""
        await self.gitlab.delivered()
        taken, self.inbox = self.inbox, []
        return taken

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            _, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {k.lower(): value for k, value in (line.split(": ", 1) for line in lines)}
            body = await reader.readexactly(int(headers["content-length"]))
            self.inbox.append(Received(headers, body))
            self.arrived.set()
            writer.write(b"HTTP/1.1 %d \r\ncontent-length: 0\r\n\r\n" % self.status)


@pytest.fixture
async def receiver(gitlab):
    receiver = Receiver(gitlab)
    with closing(await asyncio.start_server(receiver.accept, "127.0.0.1", 0)) as server:
        receiver.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/hook"
        yield receiver
        await gitlab.delivered()
