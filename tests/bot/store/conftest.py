from contextlib import aclosing

import pytest

from bot.store.database import open_engine
from bot.store.migrations import migrate
from bot.store.store import Store
from tests.real.postgres import database_url, postgres

__all__ = ["database_url", "postgres"]


@pytest.fixture
def engine(database_url):
    return open_engine(database_url)


@pytest.fixture
async def store(engine):
    async with aclosing(Store(engine)) as store:
        await store.run(migrate)
        yield store
