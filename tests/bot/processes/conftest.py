from contextlib import aclosing

import pytest

from tests.bot.processes.fleet import Fleet
from tests.real.postgres import PASSWORD, database_url, postgres

__all__ = ["database_url", "postgres"]


@pytest.fixture
async def fleet(gitlab, cli, database_url):
    async with aclosing(Fleet(gitlab, cli, database_url)) as fleet:
        yield fleet
    for replica in fleet.replicas:
        assert "Traceback" not in replica.log
        assert PASSWORD not in replica.log
