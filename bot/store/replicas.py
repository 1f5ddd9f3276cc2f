"""What replicas use of PostgreSQL: a lock that ends with its connection, and messages."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from sqlalchemy import Connection, Engine, func, select

from waits.core.spec import reject
from waits.core.verdict import NotYet, Pending

LOCK_LAPSES = 4.0
"""Seconds after which the server hangs up on a silent holder of a lock."""
SILENCE = 5.0
"""Seconds after which a replica hangs up on a silent server."""

_CHANNEL = "pinmerge"
_PULSE = ""
_LOCKS = {"charge": 0x70696E6D01, "migration": 0x70696E6D02}
_IN_TRANSACTION = "idle_in_transaction_session_timeout"


class Wire:
    """A connection's socket. libpq waits for ever behind a proxy that has gone silent."""

    def __init__(self, fileno: int) -> None:
        self._socket = socket.socket(fileno=os.dup(fileno))

    def cut(self) -> None:
        """Make the query in flight fail, whichever thread waits for it."""
        with suppress(OSError):  # it has ended already
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


def limit_transaction(db: Connection, seconds: float = LOCK_LAPSES) -> None:
    """A replica that is cut off in mid-transaction must not keep its rows from the others."""
    db.exec_driver_sql(f"SET LOCAL {_IN_TRANSACTION} = '{seconds:g}s'")


def try_lock(db: Connection) -> bool:
    """Take the lock for as long as this connection lasts, if nobody has it."""
    for setting in ("idle_session_timeout", _IN_TRANSACTION):
        db.execute(select(func.set_config(setting, f"{LOCK_LAPSES:g}s", False)))
    return bool(db.execute(select(func.pg_try_advisory_lock(_LOCKS["charge"]))).scalar())


def check_server(db: Connection) -> None:
    if (db.dialect.server_version_info or ()) < (14,):  # for idle_session_timeout
        reject("pinmerge needs PostgreSQL 14 or later.", "bad_settings")
    encoding = db.execute(select(func.current_setting("server_encoding"))).scalar()
    if encoding != "UTF8":
        reject(f"The database's encoding is {encoding}; create it as UTF8.", "bad_settings")


def migrate_alone(db: Connection) -> None:
    limit_transaction(db, 60)  # alembic is loaded in the middle of it
    db.execute(select(func.pg_advisory_xact_lock(_LOCKS["migration"])))


def notify(db: Connection, message: str) -> None:
    db.execute(select(func.pg_notify(_CHANNEL, message)))


def pulse(db: Connection) -> None:
    """Show the listeners that their connections work."""
    notify(db, _PULSE)


async def listen(engine: Engine, hear: Callable[[str | None], Awaitable[None]]) -> Pending:
    """Pass messages on until the connection ends. `hear` gets None first, once none can be lost."""
    import psycopg  # an extra

    _, options = engine.dialect.create_connect_args(engine.url)
    later = asyncio.get_running_loop().call_later
    try:
        async with await psycopg.AsyncConnection.connect(**options, autocommit=True) as connection:
            with closing(Wire(connection.fileno())) as wire:
                giving_up = later(SILENCE, wire.cut)
                await connection.execute(f"LISTEN {_CHANNEL}")
                await hear(None)
                async for message in connection.notifies():
                    giving_up.cancel()
                    giving_up = later(SILENCE, wire.cut)
                    if message.payload != _PULSE:
                        await hear(message.payload)
    except psycopg.Error:
        raise NotYet("store_unavailable", "The database does not work.") from None
    return Pending("reconnecting", "The database has hung up.")
