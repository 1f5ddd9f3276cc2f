"""A proxy on loopback in front of the test's own PostgreSQL, which fails as a network does."""

import asyncio
from contextlib import asynccontextmanager, suppress

from sqlalchemy import make_url


class Relay:
    def __init__(self, database_url):
        self.url = None
        self._database = make_url(database_url)
        self._state = "open"
        self._ends = set()
        self._silenced = set()
        self._carrying = set()

    def cut(self):
        """Close every connection, and each new one."""
        self._state = "closed"
        for end in self._ends:
            end.transport.abort()

    def silence(self):
        """Lose all that is sent, closings included. These connections never work again."""
        self._state = "silent"
        self._silenced |= self._ends

    def mend(self):
        """Let new connections through."""
        self._state = "open"

    @asynccontextmanager
    async def running(self):
        async with await asyncio.start_server(self._accept, "127.0.0.1", 0) as server:
            url = self._database.set(port=server.sockets[0].getsockname()[1])
            self.url = url.render_as_string(hide_password=False)
            try:
                yield self
            finally:
                self.cut()
                await asyncio.gather(*self._carrying)

    async def _accept(self, from_client, to_client):
        self._carrying.add(asyncio.current_task())
        self._ends.add(to_client)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._database.port)
        self._ends.add(to_server)
        if self._state == "closed":
            self.cut()
        elif self._state == "silent":
            self.silence()
        await asyncio.gather(
            self._carry(from_client, to_server), self._carry(from_server, to_client)
        )

    async def _carry(self, source, sink):
        with suppress(ConnectionError):
            while data := await source.read(65536):
                if sink not in self._silenced:
                    sink.write(data)
        if sink not in self._silenced:
            sink.close()


def relay_to(database_url):
    return Relay(database_url).running()
