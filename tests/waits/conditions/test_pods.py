import asyncio

import pytest

from tests.cluster_objects import (
    COMPLETED,
    CRASH,
    DELETING,
    KILLED,
    OOM,
    condition,
    container,
    pod,
    said,
)
from waits.conditions.pods import Stability
from waits.core.engine import Wait
from waits.core.window import Window
from waits.sources.kubernetes.watch import Snapshot

OOM_KILLED, RESTARTED = ("failed", "oom_killed"), ("failed", "restarted")
OPEN, NO_PODS = ("pending", "window_open"), ("pending", "no_pods")
EVICTED = {"phase": "Failed", "reason": "Evicted", "ready": False}


def stability(least=1, timeout=600):
    return Stability(Window(Wait(timeout), 60), least)


def web(name="web-1", **status):
    return pod(name, container(**status))


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ([], NO_PODS),
        ([pod(metadata=DELETING)], NO_PODS),
        ([pod(**EVICTED)], NO_PODS),
        ([pod("a")], ("pending", "too_few_pods")),
        ([pod("a"), pod("b"), pod("c", ready=False)], ("pending", "not_ready")),
        ([pod("a", container(waiting="ErrImagePull"), ready=False)], ("pending", "pod_stuck")),
        ([pod("a"), pod("b"), pod("c", **EVICTED)], OPEN),
    ],
)
async def test_when_the_window_opens_for_two_pods(pods, expected):
    assert said(stability(least=2).judge(Snapshot(pods), confirmed=True)) == expected


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (web(), web(restarts=1, last=CRASH), RESTARTED),
        (web(), web(restarts=1, last=KILLED), RESTARTED),
        (web(), web(ended=CRASH), RESTARTED),
        (web(), web(waiting="CrashLoopBackOff", last=CRASH), RESTARTED),
        (web(), web(id="another"), RESTARTED),
        (web(restarts=3, last=OOM), web(restarts=0, last=OOM), RESTARTED),
        (web(), web(ended=OOM), OOM_KILLED),
        (web(), web(ended=OOM | {"exitCode": 1}), OOM_KILLED),
        (web(), web(restarts=1, last=OOM), OOM_KILLED),
        (web(restarts=1, last=OOM), web(restarts=2, last=OOM), OOM_KILLED),
        (web(restarts=1, last=OOM), web(restarts=1, last=OOM, ended=OOM), OOM_KILLED),
        (web(restarts=1, last=OOM), web(restarts=1, last=OOM), ("ok", "")),
        (web(restarts=1, last=OOM), web(restarts=1), ("ok", "")),
        (pod(sidecar=container("proxy")), pod(sidecar=container("proxy", 1)), RESTARTED),
        (pod(init=container("setup")), pod(init=container("setup", ended=COMPLETED)), ("ok", "")),
        (web(), pod("web-1", container(ended=KILLED), metadata=DELETING), NO_PODS),
        (web(), pod("web-1", container(restarts=1, last=KILLED), **EVICTED), NO_PODS),
        (
            web(),
            pod("web-1", container(ended=KILLED), conditions=[condition("DisruptionTarget")]),
            ("pending", "not_ready"),
        ),
        (
            web(),
            pod(
                "web-1",
                container(ended=COMPLETED),
                phase="Succeeded",
                spec={"restartPolicy": "Never"},
            ),
            NO_PODS,
        ),
    ],
)
async def test_what_a_change_in_the_window_means(before, after, expected):
    pods = stability()
    assert said(pods.judge(Snapshot([before]))) == OPEN
    assert said(pods.judge(Snapshot([after]), confirmed=True)) == expected


async def test_a_kill_is_seen_even_if_the_pod_is_gone_by_the_next_look():
    pods = stability()
    pods.judge(Snapshot([web()]))

    verdict = pods.judge(Snapshot([], passed=[web(ended=OOM)]))
    assert verdict.fields == {
        "pod": "web-1",
        "container": "app",
        "pod_reason": "OOMKilled",
        "exit_code": 137,
    }


async def test_a_pod_may_stumble_before_all_are_first_ready():
    pods = stability()
    pods.judge(Snapshot([pod(ready=False)]))
    assert said(pods.judge(Snapshot([web(restarts=1, last=CRASH)]))) == OPEN


async def test_a_replacement_that_dies_before_it_is_seen_running_fails():
    pods = stability()
    pods.judge(Snapshot([web()]))
    pods.judge(Snapshot([pod("web-2", container(waiting="ContainerCreating"), ready=False)]))
    assert said(pods.judge(Snapshot([web("web-2", restarts=1, last=OOM)]))) == OOM_KILLED


@pytest.mark.parametrize(
    ("later", "rest"),
    [
        pytest.param(Snapshot([web(), web("b", restarts=2)]), 20, id="nothing"),
        pytest.param(Snapshot([web()]), 60, id="lost"),
        pytest.param(Snapshot([web(), web("b", restarts=2), web("c")]), 60, id="added"),
        pytest.param(Snapshot([web(), pod("b", metadata={"uid": "new"})]), 60, id="namesake"),
        pytest.param(Snapshot([pod(since="09:01"), web("b", restarts=2)]), 60, id="unseen flap"),
        pytest.param(
            Snapshot([web(), web("b", restarts=2)], passed=[pod(ready=False)]), 60, id="blink"
        ),
    ],
)
async def test_what_starts_the_window_again(later, rest):
    pods = stability()
    pods.judge(Snapshot([web(), web("b", restarts=2)]))
    await asyncio.sleep(40)
    assert pods.judge(later).due == pytest.approx(rest)


@pytest.mark.parametrize(("later", "reason"), [([], "no_pods"), ([web()], "window_too_long")])
async def test_it_ends_as_soon_as_the_window_cannot_fit(later, reason):
    pods = stability(timeout=100)
    assert pods.judge(Snapshot()).due == pytest.approx(40)
    await asyncio.sleep(41)
    assert said(pods.judge(Snapshot(later))) == ("not_in_time", reason)


@pytest.mark.parametrize("selector", ["app=caf\udce9", "app=\u200bweb", "é" * 16_000], ids=len)
async def test_a_selector_that_is_not_ascii_is_refused(caller, selector):
    verdict = await caller.wait("pods", selector=selector, **{"for": 1})
    assert (verdict["result"], verdict["reason"]) == ("invalid", "bad_arguments")
