import pytest

from tests.cluster_objects import CRASH, DELETING, OOM, condition, container, pod, said, thing
from waits.conditions.job import judge

RUNNING, FAILED = ("pending", "running"), ("failed", "job_failed")
GAVE_UP = condition("Failed", reason="BackoffLimitExceeded")


def migrate(*conditions, suspend=False, **status):
    return thing("migrate", None, {"suspend": suspend}, {"conditions": conditions, **status})


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (migrate(), RUNNING),
        (migrate(failed=1), RUNNING),
        (migrate(condition("SuccessCriteriaMet"), succeeded=1), RUNNING),
        (migrate(condition("Complete", "False"), condition("Failed", "False")), RUNNING),
        (migrate(condition("Complete"), failed=1), ("ok", "")),
        (migrate(condition("Complete"), suspend=True), ("ok", "")),
        (migrate(GAVE_UP), FAILED),
        (migrate(condition("FailureTarget")), FAILED),
        (migrate(suspend=True), ("not_in_time", "suspended")),
        (migrate(condition("Suspended")), RUNNING),  # just resumed
    ],
)
def test_a_job_by_its_status(job, expected):
    assert said(judge(job, [])) == expected


def test_a_failure_names_the_newest_pod_that_died():
    def attempt(name, minute, app):
        return pod(name, app, metadata={"creationTimestamp": f"09:0{minute}"})

    pods = [
        attempt("second", 2, container(ended=OOM)),
        attempt("third", 3, container()),
        attempt("first", 1, container(ended=CRASH)),
    ]
    assert judge(migrate(GAVE_UP), pods).fields == {
        "job": "migrate",
        "job_reason": "BackoffLimitExceeded",
        "pod": "second",
        "container": "app",
        "pod_reason": "OOMKilled",
        "exit_code": 137,
    }


def test_an_early_failure_counts_the_pods_that_are_still_stopping():
    verdict = judge(
        migrate(condition("FailureTarget", reason="DeadlineExceeded"), terminating=2), []
    )
    assert verdict.fields == {"job": "migrate", "job_reason": "DeadlineExceeded", "terminating": 2}


@pytest.mark.parametrize(
    ("parts", "reason"),
    [({}, "pod_stuck"), ({"phase": "Failed"}, "running"), ({"metadata": DELETING}, "running")],
)
def test_only_a_live_pod_can_be_what_holds_it_up(parts, reason):
    assert judge(migrate(), [pod("a", container(waiting="ErrImagePull"), **parts)]).reason == reason
