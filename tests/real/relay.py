"""A proxy on loopback in front of the test's own API server, for the faults of a network."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import httpx


@dataclass
class Request:
    url: httpx.URL
    token: str

    @property
    def verb(self):
        return "watch" if "watch" in self.url.params else "list"


class Relay:
    """It serves the cluster under a path prefix, as Rancher does."""

    def __init__(self, control_plane):
        self.prefix = "/k8s/clusters/lab"
        self.requests = []
        self.next_watches = []
        """What watches on Jobs get in place of the server's answer: a status and a body each."""
        self.open = asyncio.Event()
        self.open.set()
        self._plane = control_plane
        self._connections = {}
        self._deaf = set()
        self._expired = set()
        self._watching = set()
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def serve(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._plane.certificate, self._plane.key)
        async with await asyncio.start_server(self._answer, "127.0.0.1", 0, ssl=tls) as server:
            self.port = server.sockets[0].getsockname()[1]
            self.url = f"https://127.0.0.1:{self.port}{self.prefix}"
            yield self
            self.cut()

    def verbs(self, resource):
        return [each.verb for each in self.requests if each.url.path.endswith(resource)]

    def cut(self):
        """Reset every connection."""
        for writer, task in self._connections.items():
            writer.transport.abort()
            task.cancel()
        self._watching.clear()

    def expire(self, token):
        """Have the server reject it. Its shortest real token lasts ten minutes."""
        self._expired.add(token)
        self.cut()

    def go_silent(self):
        """Leave the present connections open, and send no more on them."""
        self._deaf.update(self._connections)

    async def has_watches(self, count):
        """Return once the server has accepted exactly that many that are still open."""
        async with asyncio.timeout(30):
            while len(self._watching) != count:
                self._changed.clear()
                await self._changed.wait()

    async def _answer(self, reader, writer):
        self._connections[writer] = asyncio.current_task()
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                await self.open.wait()
                await self._pass_on(head, reader, writer)
        finally:
            del self._connections[writer]
            self._watching.discard(writer)
            self._changed.set()
            writer.close()

    async def _pass_on(self, head, reader, writer):
        token = head.partition("Bearer ")[2].partition("\r")[0]
        request = Request(httpx.URL(head.split()[1]), token)
        assert request.url.path.startswith(self.prefix)
        self.requests.append(request)
        if request.verb == "watch" and request.url.path.endswith("jobs") and self.next_watches:
            status, body = self.next_watches.pop(0)
            writer.write(f"HTTP/1.0 {status} -\r\n\r\n{json.dumps(body)}\n".encode())
            return
        answer, upstream = await asyncio.open_connection(
            "127.0.0.1", self._plane.port, ssl=self._plane.tls
        )
        if token in self._expired:
            head = head.replace(token, "expired")
        upstream.write(head.replace(self.prefix, "", 1).replace("keep-alive", "close").encode())
        copying = asyncio.create_task(self._copy(request, answer, writer))
        try:
            await reader.read()
        finally:
            copying.cancel()
            upstream.transport.abort()

    async def _copy(self, request, answer, writer):
        while piece := await answer.read(65536):
            if writer not in self._deaf:
                writer.write(piece)
            if request.verb == "watch" and piece.startswith(b"HTTP/1.1 200"):
                self._watching.add(writer)
                self._changed.set()
