from asyncio import create_task

import pytest

from tests.real.control_plane import workload

pytestmark = pytest.mark.real


async def test_a_rollout_is_done_when_its_pods_are_ready(cluster, caller):
    await cluster.create("deployments", workload("web", replicas=2))
    waiting = create_task(caller.wait("deployment", target="web", namespace=cluster.name))
    await caller.reaches("rolling_out")

    for pod in await cluster.pods(2):
        await cluster.set_pod(pod)

    verdict = await waiting
    assert (verdict["result"], verdict["replicas"]) == ("ok", 2)
