"""A line that is counted twice shows in these stories as a verdict on too early a line."""

import asyncio
import threading

import pytest

from tests.real.kubelet import RUNNING, Kubelet
from waits.conditions.logs import Tally
from waits.sources.kubernetes import api

pytestmark = pytest.mark.real

CREATING = {"waiting": {"reason": "ContainerCreating"}}


@pytest.fixture
async def kubelet(cluster):
    async with Kubelet(cluster).serve() as kubelet:
        yield kubelet


@pytest.fixture
def logs(cluster, caller):
    def start(target=None, **values):
        values = {"match": "ready", "timeout": 30, "namespace": cluster.name, **values}
        selector = None if target else "app=web"
        return asyncio.create_task(caller.wait("logs", target=target, selector=selector, **values))

    return start


@pytest.fixture
def counted(monkeypatch):
    """Returns once the wait has counted that many matches."""
    totals, add = asyncio.Queue(), Tally.add

    def announced(tally, *finds):
        add(tally, *finds)
        totals.put_nowait(tally.matches)

    async def counted(matches):
        async with asyncio.timeout(30):
            while await totals.get() < matches:
                pass

    monkeypatch.setattr(Tally, "add", announced)
    return counted


def said(verdict, *keys):
    return tuple(verdict.get(key) for key in ("result", *keys))


async def test_an_earlier_line_counts_without_its_timestamp_however_it_is_encoded(kubelet, logs):
    (await kubelet.run()).print("starting", b"\xef\xbb\xbfcaf\xe9 ready\r")

    verdict = await logs("pod/web", match="^caf. ready$")

    assert said(verdict, "pod", "container", "line") == ("ok", "web", "app", "caf\ufffd ready")


async def test_one_request_follows_a_running_container(kubelet, logs, counted):
    pod = await kubelet.run()
    waiting = logs("web", count=3)

    for number in (1, 2, 3):
        await pod.report(message=f"a change that is not the container's: {number}")
        pod.print(f"ready {number}")
        await counted(number)

    assert said(await waiting, "matches", "line") == ("ok", 3, "ready 3")
    assert len(kubelet.requests) == 1


async def test_lines_that_a_reconnect_replays_count_once(kubelet, logs, counted):
    pod = await kubelet.run()
    pod.print("ready", "ready")
    waiting = logs("web", count=4)
    await counted(2)

    await kubelet.hang_up()
    pod.print("ready")
    await counted(3)
    await kubelet.hang_up()
    pod.print("ready at last")

    assert said(await waiting, "line") == ("ok", "ready at last")
    assert "sinceTime" in kubelet.requests[-1]


@pytest.mark.parametrize("follow", ["ends", "stalls"])
async def test_a_line_after_a_rotation_is_found(follow, kubelet, logs, counted, monkeypatch):
    pod = await kubelet.run()
    pod.print("ready 1")
    if follow == "stalls":
        monkeypatch.setattr(api, "SILENCE", 1)
    waiting = logs("web", count=2)
    await counted(1)

    pod.rotate()
    pod.print("ready 2")
    if follow == "ends":
        await kubelet.hang_up()

    assert said(await waiting, "line") == ("ok", "ready 2")


async def test_a_crash_loop_counts_each_instance_once(kubelet, logs, counted, caller):
    pod = await kubelet.run()
    pod.print("ready 1")
    waiting = logs("web", count=3)
    await counted(1)

    pod.crash()
    await pod.report()
    await caller.reaches("pod_stuck")
    await kubelet.has_served(2)
    pod.restart()
    pod.print("ready 2")
    await pod.report()
    await counted(2)
    pod.print("ready 3")

    assert said(await waiting, "line") == ("ok", "ready 3")


async def test_the_last_words_of_an_instance_that_died_are_read(kubelet, logs, counted):
    pod = await kubelet.run()
    pod.print("ready 1")
    waiting = logs("web", count=2, fail_on="panic")
    await counted(1)

    pod.rotate()
    pod.print("panic")
    pod.restart()
    pod.print("ready 2")
    await pod.report()

    assert said(await waiting, "reason", "line") == ("failed", "fail_on_matched", "panic")


async def test_an_instance_that_died_before_the_call_does_not_count(kubelet, logs):
    pod = await kubelet.run()
    pod.print("panic", "ready 1")
    pod.restart()
    pod.print("ready 2")
    await pod.report()

    assert said(await logs("web", fail_on="panic"), "line") == ("ok", "ready 2")


async def test_lines_add_up_over_pods_and_containers(kubelet, logs, counted, caller):
    (await kubelet.run("db", app="db")).print(*["ready"] * 9)
    waiting = logs(count=4)
    await caller.reaches("no_pods")

    first = await kubelet.run("web-1", containers=["app", "proxy"], inits=["setup"])
    for container in ("setup", "app", "proxy"):
        first.print("ready", container=container)
    await counted(3)
    (await kubelet.run("web-2")).print("ready")

    assert said(await waiting, "matches", "pod") == ("ok", 4, "web-2")


async def test_a_pod_that_leaves_the_selection_and_returns_counts_once(
    kubelet, logs, counted, cluster, caller
):
    pod = await kubelet.run()
    pod.print("ready 1")
    waiting = logs(count=2)
    await counted(1)

    await cluster.patch("pods", "web", {"metadata": {"labels": {"app": "quarantine"}}})
    await caller.reaches("no_pods")
    pod.print("ready 2")
    await cluster.patch("pods", "web", {"metadata": {"labels": {"app": "web"}}})

    assert said(await waiting, "line") == ("ok", "ready 2")


async def test_a_pod_that_takes_over_a_name_is_followed(kubelet, logs, counted, cluster):
    (await kubelet.run()).print("ready 1")
    waiting = logs(count=2)
    await counted(1)

    await cluster.delete("pods", "web", gracePeriodSeconds=0)
    (await kubelet.run()).print("ready 2")

    assert said(await waiting, "line") == ("ok", "ready 2")


async def test_only_the_chosen_container_is_read(kubelet, logs):
    pod = await kubelet.run(containers=["app", "proxy"])
    pod.print("panic")
    pod.print("ready", container="proxy")

    verdict = await logs(container="proxy", fail_on="panic")

    assert said(verdict, "container") == ("ok", "proxy")
    assert len(kubelet.requests) == 1
    assert "did you mean proxy?" in (await logs("web", container="prxy"))["message"]


async def test_since_leaves_out_older_lines(kubelet, logs):
    pod = await kubelet.run()
    pod.print("panic", "ready long ago", age=3600)
    pod.print("ready lately", age=60)

    assert said(await logs(since="10m", fail_on="panic"), "line") == ("ok", "ready lately")


async def test_a_pod_that_has_yet_to_exist_and_start_is_waited_for(kubelet, logs, caller):
    waiting = logs("web")
    await caller.reaches("not_found")
    pod = await kubelet.run(state=CREATING)
    await caller.reaches("no_match")

    pod.become(RUNNING)
    pod.print("ready")
    await pod.report()

    assert said(await waiting) == ("ok",)
    assert len(kubelet.requests) == 1


async def test_a_kubelet_that_lags_the_status_is_asked_again(kubelet, logs, caller):
    pod = await kubelet.run()
    pod.become(CREATING)
    waiting = logs("web")
    await caller.reaches("log_unavailable")

    pod.become(RUNNING)
    pod.print("ready")

    assert said(await waiting) == ("ok",)


async def test_a_pod_that_finishes_without_the_lines_fails_with_its_cause(kubelet, logs, counted):
    pod = await kubelet.run()
    pod.print("ready")
    waiting = logs("web", count=2)
    await counted(1)

    pod.exit(137, "OOMKilled")
    await pod.report("Failed")

    verdict = said(await waiting, "reason", "pod_reason", "matches")
    assert verdict == ("failed", "pod_finished", "OOMKilled", 1)


async def test_a_finished_pod_is_read_to_its_last_byte(kubelet, logs):
    pod = await kubelet.run()
    pod.print(*["working"] * 2000)
    pod.print("ready", end=b"")
    pod.exit()
    await pod.report("Succeeded")

    assert said(await logs("web"), "line") == ("ok", "ready")


@pytest.mark.parametrize("status", ["terminated", "still running"])
async def test_an_evicted_pod_whose_log_is_gone_has_finished(status, kubelet, logs):
    pod = await kubelet.run()
    pod.containers["app"].removed = True
    if status == "terminated":
        pod.exit(137, "ContainerStatusUnknown")
    await pod.report("Failed", reason="Evicted")

    assert said(await logs("web"), "reason") == ("failed", "pod_finished")


async def test_a_slow_search_holds_nothing_up_and_loses_no_line_if_interrupted(
    kubelet, logs, monkeypatch
):
    search, loop = Tally.search, asyncio.get_running_loop()
    started, may_end = asyncio.Event(), threading.Event()

    def slow(tally, block):
        loop.call_soon_threadsafe(started.set)
        assert may_end.wait(30)
        return search(tally, block)

    monkeypatch.setattr(Tally, "search", slow)
    pod = await kubelet.run()
    pod.print("ready" + "." * 2000)
    waiting = logs("web", match="ready.{1000}")
    await started.wait()

    pod.exit()
    await pod.report("Succeeded")
    await kubelet.has_served(2)
    may_end.set()

    assert said(await waiting, "matches") == ("ok", 1)


async def test_a_named_pod_that_is_deleted_ends_the_wait(kubelet, logs, cluster):
    await kubelet.run()
    waiting = logs("web")
    await kubelet.has_served(1)

    await cluster.delete("pods", "web", gracePeriodSeconds=0)

    assert said(await waiting, "reason") == ("closed", "deleted")


async def test_a_terminating_pod_is_read_until_it_stops(kubelet, logs, counted, cluster):
    pod = await kubelet.run()
    await cluster.delete("pods", "web")
    pod.print("ready to drain")
    waiting = logs("web", count=2)
    await counted(1)

    pod.print("ready to go")

    assert said(await waiting, "line") == ("ok", "ready to go")


async def test_a_deleted_pod_that_has_stopped_ends_the_wait_while_listed(kubelet, logs, cluster):
    pod = await kubelet.run()
    waiting = logs("web")
    await kubelet.has_served(1)

    await cluster.delete("pods", "web")
    pod.exit()
    await pod.report("Succeeded")

    assert said(await waiting, "reason") == ("closed", "deleted")


async def test_a_403_names_the_missing_permission(kubelet, logs, cluster):
    await kubelet.run()
    await cluster.grant_reader(
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}
    )

    verdict = await logs("web", context="reader")

    assert said(verdict, "permission") == ("denied", f"get pods/log in namespace {cluster.name}")
