from datetime import UTC, datetime

import pytest

from tests.cluster_objects import owned_by, said, thing
from waits.conditions.cluster_rules.cronjobs import is_scheduled_run, judge_schedule, was_replaced

NOW = datetime(2026, 3, 2, 9, 10, tzinfo=UTC)
WAITS, OWED = ("pending", "next_run"), ("pending", "run_due")
TOO_LATE = "not_in_time", "next_run"


def today(time):
    return time and f"2026-03-02T{time}:00Z"


def cronjob(schedule="0 * * * *", last="09:00", created="00:30", **spec):
    metadata, status = {"creationTimestamp": today(created)}, {"lastScheduleTime": today(last)}
    return thing("report", metadata, {"schedule": schedule, **spec}, status)


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (cronjob(), TOO_LATE),
        (cronjob("*/15 * * * *"), WAITS),
        (cronjob("*/15 * * * *", suspend=True), ("not_in_time", "suspended")),
        (cronjob("0 0 30 2 *", last=None), ("not_in_time", "never_scheduled")),
        (cronjob(last="08:00"), OWED),
        (cronjob(last=None), OWED),
        (cronjob(last=None, created="09:05"), TOO_LATE),
        (cronjob(last="08:00", startingDeadlineSeconds=900), OWED),
        (cronjob(last="08:00", startingDeadlineSeconds=300), TOO_LATE),
        (cronjob(last="08:30"), WAITS),  # it cannot be running on UTC
        (cronjob(last="08:30", timeZone="Asia/Kolkata"), TOO_LATE),
        (cronjob("@every 1h", last="08:15"), WAITS),
        (cronjob("@every 1h", last=None, created="09:05"), TOO_LATE),
        (cronjob("@every 1h", startingDeadlineSeconds=60), WAITS),
        (cronjob("@fortnightly"), WAITS),
    ],
)
def test_whether_a_run_can_start_within_ten_minutes(subject, expected):
    assert said(judge_schedule(subject, NOW, 600)) == expected


@pytest.mark.parametrize(("zone", "assumed"), [(None, True), ("Etc/UTC", False)])
def test_a_late_run_comes_with_its_time_and_any_assumption(zone, assumed):
    verdict = judge_schedule(cronjob(timeZone=zone), NOW, 600)
    assert verdict.fields == {"not_before": today("10:00")}
    assert ("runs on UTC" in verdict.message) == assumed


@pytest.mark.parametrize(
    ("subject", "due"),
    [
        (cronjob("*/15 * * * *"), 300),
        (cronjob(last="08:00", startingDeadlineSeconds=900), 301),
        (cronjob(last="08:00"), None),
    ],
)
def test_it_is_judged_again_when_a_tick_comes_or_lapses(subject, due):
    assert judge_schedule(subject, NOW, 600).due == due


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        (owned_by("report"), True),
        (owned_by("backup"), False),
        ({}, False),
        (
            owned_by("report") | {"annotations": {"cronjob.kubernetes.io/instantiate": "manual"}},
            False,
        ),
    ],
)
def test_which_jobs_are_scheduled_runs(metadata, expected):
    assert is_scheduled_run(thing("report-1", metadata), cronjob()) == expected


@pytest.mark.parametrize(
    ("policy", "tick", "expected"),
    [
        ("Replace", "2026-03-02T09:00:00+01:00", True),
        ("Replace", "2026-03-02T10:00:00+01:00", False),
        ("Allow", "2026-03-02T09:00:00+01:00", False),
    ],
)
def test_a_deleted_run_was_replaced_only_if_the_next_one_is_due(policy, tick, expected):
    notes = {"batch.kubernetes.io/cronjob-scheduled-timestamp": tick}
    job = thing("report-1", {"creationTimestamp": today("09:01"), "annotations": notes})
    assert was_replaced(job, cronjob(concurrencyPolicy=policy), NOW) == expected
