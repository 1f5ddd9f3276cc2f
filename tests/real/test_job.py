from asyncio import create_task
from datetime import UTC, datetime, timedelta

import pytest

from tests.cluster_objects import COMPLETED, CRASH, OOM
from tests.real.control_plane import pod_template
from waits.conditions.cluster_rules.cron import Schedule
from waits.core.times import iso

pytestmark = pytest.mark.real


@pytest.fixture
def outcome(cluster, caller):
    def start(target="migrate", **values):
        caller.states.clear()
        values = {"namespace": cluster.name, "timeout": 60, **values}
        return create_task(caller.wait("job", target=target, **values))

    return start


def job(node=None, **spec):
    template = pod_template("migrate", restartPolicy="Never", nodeName=node)
    spec = {"template": template, "backoffLimit": 0, **spec}
    return {"metadata": {"name": "migrate"}, "spec": spec}


def cronjob(schedule, **spec):
    spec = {
        "schedule": schedule,
        "timeZone": "Etc/UTC",
        "jobTemplate": {"spec": job()["spec"]},
        **spec,
    }
    return {"metadata": {"name": "report"}, "spec": spec}


def minutes_from_now(minutes):
    return datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(minutes=minutes)


def daily_at(tick):
    return f"{tick.minute} {tick.hour} * * *"


async def start_a_missed_run(cluster):
    """That of ten minutes ago. While it is active, it holds back any other."""
    tick = minutes_from_now(-10)
    spec = {"suspend": True, "concurrencyPolicy": "Forbid"}
    await cluster.create("cronjobs", cronjob(daily_at(tick), **spec))
    yesterday = {"lastScheduleTime": iso(tick - timedelta(days=1))}
    await cluster.patch("cronjobs", "report/status", {"status": yesterday})
    await reschedule(cluster, suspend=False)
    await cluster.until("cronjobs", lambda found: found[0]["status"].get("active"))


async def reschedule(cluster, **spec):
    await cluster.patch("cronjobs", "report", {"spec": spec})


async def end_pod(cluster, end=COMPLETED):
    [pod] = await cluster.pods()
    phase = "Failed" if end["exitCode"] else "Succeeded"
    await cluster.set_pod(pod, phase, ready=False, state={"terminated": end})
    return pod


def said(verdict):
    return verdict["result"], verdict.get("reason")


async def test_a_job_is_waited_for_from_before_it_exists(cluster, caller, outcome):
    waiting = outcome()
    await caller.reaches("not_found")
    await cluster.create("jobs", job())
    await end_pod(cluster)

    verdict = await waiting
    assert (verdict["result"], verdict["job"]) == ("ok", "migrate")
    assert said(await outcome()) == ("ok", None)


async def test_a_failure_ends_the_wait_with_the_pods_reason(cluster, caller, outcome):
    await cluster.create("jobs", job())
    waiting = outcome()
    await caller.reaches("running")
    pod = await end_pod(cluster, OOM)

    verdict = await waiting
    assert said(verdict) == ("failed", "job_failed")
    assert verdict["job_reason"] == "BackoffLimitExceeded"
    assert (verdict["pod"], verdict["pod_reason"], verdict["exit_code"]) == (pod, "OOMKilled", 137)


async def test_it_fails_while_its_pod_is_still_stopping(cluster, outcome):
    await cluster.create("jobs", job(node="absent", activeDeadlineSeconds=2))

    verdict = await outcome()
    assert (verdict["job_reason"], verdict["terminating"]) == ("DeadlineExceeded", 1)


@pytest.mark.parametrize(("end", "result"), [(COMPLETED, "ok"), (CRASH, "failed")])
async def test_a_job_that_a_ttl_removes_still_has_its_verdict(
    cluster, caller, outcome, end, result
):
    await cluster.create("jobs", job(ttlSecondsAfterFinished=0))
    waiting = outcome()
    await caller.reaches("running")
    await end_pod(cluster, end)

    await cluster.until("jobs", lambda jobs: not jobs)
    assert (await waiting)["result"] == result


async def test_a_job_that_is_deleted_unfinished_is_never_ok(cluster, caller, outcome):
    await cluster.create("jobs", job())
    waiting = outcome()
    await caller.reaches("running")

    await cluster.delete("jobs", "migrate")
    assert said(await waiting) == ("closed", "deleted")


async def test_what_is_suspended_is_not_in_time(cluster, outcome):
    await cluster.create("jobs", job(suspend=True))
    await cluster.create("cronjobs", cronjob("* * * * *", suspend=True))

    assert said(await outcome()) == ("not_in_time", "suspended")
    assert said(await outcome("cronjob/report")) == ("not_in_time", "suspended")


async def test_a_failure_needs_no_right_to_see_pods(cluster, outcome):
    rule = {"apiGroups": ["batch"], "resources": ["jobs"], "resourceNames": ["migrate"]}
    await cluster.grant_reader({**rule, "verbs": ["list", "watch"]})
    await cluster.create("jobs", job())
    await end_pod(cluster, OOM)

    verdict = await outcome(context="reader")
    assert said(verdict) == ("failed", "job_failed")
    assert "pod" not in verdict


async def test_a_run_past_the_deadline_is_refused_by_the_first_probe(cluster, caller, outcome):
    tick = minutes_from_now(120)
    await cluster.create("cronjobs", cronjob(daily_at(tick)))

    verdict = await outcome("cronjob/report")
    assert (*said(verdict), verdict["not_before"]) == ("not_in_time", "next_run", iso(tick))
    assert caller.states == []


async def test_the_next_run_counts_and_one_made_by_hand_does_not(cluster, caller, outcome):
    schedule = daily_at(minutes_from_now(30))
    await cluster.create("cronjobs", cronjob(schedule, successfulJobsHistoryLimit=0))
    waiting = outcome("cronjob/report", timeout=3600)
    await caller.reaches("next_run")

    by_hand = "create", "job", "by-hand", "--from=cronjob/report", "-n", cluster.name
    cluster.control_plane.kubectl(*by_hand)
    await end_pod(cluster)
    await cluster.until("jobs", lambda jobs: not jobs)

    await reschedule(cluster, schedule="@every 1s", concurrencyPolicy="Forbid")
    await caller.reaches("running")
    await end_pod(cluster)
    verdict = await waiting
    assert (verdict["result"], verdict["job"].rpartition("-")[0]) == ("ok", "report")


async def test_an_active_run_does_not_count_and_the_one_it_holds_back_does(
    cluster, caller, outcome
):
    await start_a_missed_run(cluster)
    assert said(await outcome("cronjob/report")) == ("not_in_time", "next_run")

    await reschedule(cluster, schedule=daily_at(minutes_from_now(-5)))
    waiting = outcome("cronjob/report")
    await caller.reaches("run_due")
    await end_pod(cluster)
    await caller.reaches("running")
    pod = await end_pod(cluster, CRASH)

    verdict = await waiting
    assert (*said(verdict), verdict["pod"]) == ("failed", "job_failed", pod)


async def test_a_run_that_the_next_one_replaces(cluster, caller, outcome):
    await start_a_missed_run(cluster)
    await reschedule(cluster, schedule=daily_at(minutes_from_now(-5)))
    waiting = outcome("cronjob/report")
    await caller.reaches("run_due")
    await reschedule(cluster, concurrencyPolicy="Replace")
    await caller.reaches("running")

    # A change that crosses the controller's own write makes it forget the run.
    run = caller.states[-1].fields["job"]
    await cluster.until("cronjobs", lambda found: run in str(found[0]["status"]))
    await reschedule(cluster, schedule=daily_at(minutes_from_now(-2)))
    # After a new schedule, the controller sleeps until its next tick or another change.
    await reschedule(cluster, startingDeadlineSeconds=3600)
    assert said(await waiting) == ("closed", "replaced")


async def test_schedules_are_understood_exactly_when_the_cluster_accepts_them(cluster):
    minutes = "? 5/15 */90 1,,2 *-5 +5 05 59/5 60 5-1 */0 1-2-3 1/2/3 H -1 1- 1/"
    days = "7 SUN sunday fri-mon mon-FRI/2 sat/2 5#2 5L ?/2"
    schedules = [
        *(f"{minute} * * * *" for minute in minutes.split()),
        *(f"0 0 * * {day}" for day in days.split()),
        *("0 0 L * *", "0 0 1W * *", "0 0 0 * *", "0 0 30 2 *", "0  0 * Dec *", "0 0 0 * * *"),
        *("@weekly", "@reboot", "@HOURLY", "@every 90s", "@every 1.5h"),
    ]
    for schedule in schedules:
        answer = await cluster.http.post(
            cluster.path("cronjobs"), json=cronjob(schedule), params={"dryRun": "All"}
        )
        assert answer.status_code == (201 if Schedule.parse(schedule, None) else 422), schedule
