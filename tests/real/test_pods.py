from asyncio import create_task

import pytest

from tests.cluster_objects import CRASH, OOM
from tests.real.control_plane import pod_template

pytestmark = pytest.mark.real


@pytest.fixture
def stable(cluster, caller):
    def start(window, **values):
        values = {"selector": "app=web", "for": window, "timeout": 90, **values}
        return create_task(caller.wait("pods", namespace=cluster.name, **values))

    return start


async def start_pod(cluster, name="web-1", **status):
    pod = pod_template("web")
    pod["metadata"]["name"] = name
    await cluster.create("pods", pod)
    await cluster.set_pod(name, **status)


def said(verdict):
    return verdict["result"], verdict.get("reason")


async def test_no_pods_are_waited_for_until_there_are_enough(cluster, caller, stable):
    waiting = stable("200ms", min=2)
    await caller.reaches("no_pods")
    await start_pod(cluster, "web-1")
    await caller.reaches("too_few_pods")
    await start_pod(cluster, "web-2")

    verdict = await waiting
    assert (verdict["result"], verdict["pods"]) == ("ok", 2)


async def test_no_pods_are_never_ok(stable):
    assert said(await stable("59s", timeout=60)) == ("not_in_time", "no_pods")


async def test_a_window_longer_than_the_timeout_is_refused(stable):
    assert said(await stable("2m")) == ("not_in_time", "window_too_long")


async def test_a_selector_that_the_cluster_cannot_read_is_invalid(stable):
    assert said(await stable("1s", selector="app in web")) == ("invalid", "bad_arguments")


async def test_an_old_oom_kill_is_no_failure(cluster, stable):
    await start_pod(cluster, restartCount=3, lastState={"terminated": OOM})
    assert said(await stable("200ms")) == ("ok", None)


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        ({"restartCount": 1, "lastState": {"terminated": CRASH}}, "restarted"),
        ({"restartCount": 1, "lastState": {"terminated": OOM}}, "oom_killed"),
        ({"ready": False, "state": {"terminated": OOM}}, "oom_killed"),
    ],
)
async def test_a_restart_or_a_kill_in_the_window_fails(cluster, caller, stable, status, reason):
    await start_pod(cluster)
    waiting = stable("1m")
    await caller.reaches("window_open")

    await cluster.set_pod("web-1", **status)
    verdict = await waiting
    assert (*said(verdict), verdict["pod"]) == ("failed", reason, "web-1")


async def test_a_pod_that_goes_unready_starts_the_window_again(cluster, caller, stable):
    await start_pod(cluster)
    waiting = stable("2s")
    await caller.reaches("window_open")

    await cluster.set_pod("web-1", ready=False)
    await caller.reaches("not_ready")
    ready_again = caller.current.time()
    await cluster.set_pod("web-1")

    assert said(await waiting) == ("ok", None)
    assert caller.current.time() - ready_again >= 2


async def test_a_pod_that_is_relabelled_has_left(cluster, caller, stable):
    await start_pod(cluster)
    waiting = stable("2s")
    await caller.reaches("window_open")

    await cluster.patch("pods", "web-1", {"metadata": {"labels": {"app": "debug"}}})
    await caller.reaches("no_pods")
    await start_pod(cluster, "web-2")
    verdict = await waiting
    assert (verdict["result"], verdict["pods"]) == ("ok", 1)


async def test_a_whole_window_costs_one_watch_and_a_list_at_each_end(cluster, stable):
    await cluster.grant_reader(
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}
    )
    await start_pod(cluster)

    assert said(await stable("2s", context="reader")) == ("ok", None)
    assert cluster.requests_by_reader() == [("list", "pods"), ("list", "pods"), ("watch", "pods")]
