import pytest

from tests.cluster_objects import COMPLETED, CRASH, KILLED, OOM, condition, container, pod
from waits.conditions.cluster_rules.pods import death, stuck

UNSCHEDULABLE = condition("PodScheduled", "False", reason="Unschedulable")


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        (pod(), None),
        (pod("a", container(waiting="ContainerCreating")), None),
        (pod("a", container(waiting="ImagePullBackOff")), "ImagePullBackOff"),
        (pod(conditions=[UNSCHEDULABLE]), "Unschedulable"),
        (
            pod(
                "a",
                container(waiting="PodInitializing"),
                init=container("setup", waiting="CrashLoopBackOff"),
            ),
            "CrashLoopBackOff",
        ),
    ],
)
def test_what_holds_a_pod_up(subject, cause):
    state = stuck([pod("healthy"), subject])
    assert (state and state.fields) == (cause and {"pod": subject.name, "pod_reason": cause})


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (pod(), None),
        (pod("a", container(ended=CRASH)), ("app", "Error", 1)),
        (pod("a", container(waiting="CrashLoopBackOff", last=OOM)), ("app", "OOMKilled", 137)),
        (pod("a", container(ended=OOM | {"exitCode": 0})), ("app", "OOMKilled", 0)),
        (pod("a", container(ended=KILLED)), ("app", "Error", 137)),
        (pod("a", container(ended=CRASH), container("db", ended=OOM)), ("db", "OOMKilled", 137)),
        (
            pod("a", container(ended=CRASH), sidecar=container("proxy", ended=KILLED)),
            ("app", "Error", 1),
        ),
        (
            pod("a", container(ended=CRASH), init=container("setup", ended=COMPLETED, last=OOM)),
            ("app", "Error", 1),
        ),
        (pod(init=container("setup", ended=CRASH)), ("setup", "Error", 1)),
        (pod(phase="Succeeded", sidecar=container("proxy", ended=KILLED)), None),
        (pod(phase="Failed"), (None, "Failed", None)),
        (
            pod("a", container(ended=KILLED), phase="Failed", reason="Evicted"),
            (None, "Evicted", None),
        ),
    ],
)
def test_why_a_pod_died(subject, expected):
    cause = death(subject)
    assert (cause and tuple(map(cause.get, ["container", "pod_reason", "exit_code"]))) == expected
