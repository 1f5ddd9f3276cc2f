"""What replicas use of PostgreSQL: a lock that ends with its connection, and messages."""

from collections.abc import Awaitable, Callable

from sqlalchemy import Connection, Engine, func, select, text

from waits.core.verdict import NotYet, Pending

LOCK_LAPSES = 4.0
"""Seconds after which the server hangs up on a silent holder of the lock."""

_CHANNEL = "pinmerge"
_LOCKS = {"charge": 0x70696E6D01, "migration": 0x70696E6D02}


def try_lock(db: Connection) -> bool:
    """Take the lock for as long as this connection lasts, if nobody has it."""
    for setting in ("idle_session_timeout", "idle_in_transaction_session_timeout"):
        db.execute(select(func.set_config(setting, f"{LOCK_LAPSES:g}s", False)))
    return bool(db.execute(select(func.pg_try_advisory_lock(_LOCKS["charge"]))).scalar())


def migrate_alone(db: Connection) -> None:
    if db.dialect.name == "postgresql":
        db.execute(select(func.pg_advisory_xact_lock(_LOCKS["migration"])))


def notify(db: Connection, message: str) -> None:
    db.execute(text(f"SELECT pg_notify('{_CHANNEL}', :message)"), {"message": message})


async def listen(engine: Engine, hear: Callable[[str | None], Awaitable[None]]) -> Pending:
    """Pass messages on until the connection ends. `hear` gets None first, once none can be lost."""
    import psycopg  # an extra

    _, options = engine.dialect.create_connect_args(engine.url)
    try:
        async with await psycopg.AsyncConnection.connect(**options, autocommit=True) as connection:
            await connection.execute(f"LISTEN {_CHANNEL}")
            await hear(None)
            async for message in connection.notifies():
                await hear(message.payload)
    except psycopg.Error:
        raise NotYet("store_unavailable", "The database does not work.") from None
    return Pending("reconnecting", "The database has hung up.")
