"""A real Prometheus scrapes a real bot, with the example alert rules as they are."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from bot.store.database import open_engine
from bot.store.tables import projects, requests
from tests.bot.processes.conftest import fleet, postgres
from tests.bot.processes.fleet import PATIENCE, ends_once
from tests.examples import EXAMPLES, example
from tests.harness import ask, pending_on
from tests.real.prometheus import Prometheus, scraping

__all__ = ["fleet", "postgres"]

pytestmark = pytest.mark.real

[GROUP] = example("alerts.yml")["groups"]


@pytest.fixture
def database_url(postgres):
    return postgres.new_database()


@pytest.fixture
async def replica(gitlab, fleet):
    """It has merged one MR, and waits for another's pipeline."""
    fleet.configure('sweep_interval = "300ms"')
    replica = fleet.hook_up(await fleet.start())
    merged, waiting = gitlab.open_mr(), gitlab.open_mr(pipeline="running")
    ask(merged)
    await ends_once(merged)
    ask(waiting)
    await pending_on(waiting, "pipeline_running", PATIENCE)
    await gitlab.delivered()
    return replica


@pytest.fixture
async def prometheus(programs, replica):
    config = scraping(pinmerge=replica.url.removeprefix("http://"))
    config["global"] |= {"scrape_interval": "1s", "scrape_timeout": "1s"}
    prometheus = Prometheus(programs, config | {"rule_files": [str(EXAMPLES / "alerts.yml")]})
    await prometheus.until("count_over_time(pinmerge_store_up[1m]) > 1")
    return prometheus


def backdate(database_url, column, hours):
    engine = open_engine(database_url)
    with engine.begin() as db:
        then = datetime.now(UTC) - timedelta(hours=hours)
        db.execute(update(column.table).values({column: then}))
    engine.dispose()


async def test_it_has_the_metrics_that_the_manual_lists(prometheus):
    await prometheus.until('pinmerge_verdicts_total{condition="merge", result="ok"} == 1')
    await prometheus.until('pinmerge_pending{kind="request"} == 1')
    series = await prometheus.until('{__name__=~"pinmerge_.+"}')

    names = {re.sub("_(bucket|sum|count)$", "", each["metric"]["__name__"]) for each in series}
    manual = (EXAMPLES.parent / "monitoring.md").read_text()
    assert names == set(re.findall(r"^\| `(pinmerge_\w+)`", manual, re.MULTILINE))
    assert names >= set(re.findall(r"pinmerge_\w+", str(GROUP)))


async def test_each_alert_is_raised_by_its_own_trouble(
    gitlab, postgres, database_url, replica, prometheus
):
    """Raised means pending: no test sits out a rule's `for`."""
    troubles = {
        "PinmergeGateStuck": lambda: backdate(database_url, requests.c.asked_at, 2),
        "PinmergeWebhooksStale": lambda: backdate(database_url, projects.c.hooked_at, 3),
        "PinmergeGitLabFailing": lambda: gitlab.fail("GET", "", 503, times=None),
        "PinmergeSweepStale": lambda: backdate(database_url, projects.c.swept_until, 1),
        "PinmergeNotWorking": postgres.stop,
        "PinmergeDown": replica.process.kill,
    }
    assert troubles.keys() == {rule["alert"] for rule in GROUP["rules"]}

    await prometheus.until("absent(ALERTS)")
    try:
        for alert, cause in troubles.items():
            raised = f'ALERTS{{alertname="{alert}"}}'
            await prometheus.until(f"absent({raised})")
            cause()
            await prometheus.until(raised)
    finally:
        postgres.stop()
        postgres.start()
