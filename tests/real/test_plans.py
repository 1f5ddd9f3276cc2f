"""From a comment to healthy. The tests stand in for Flux's controller and for the kubelet."""

from contextlib import aclosing

import pytest

from tests.bot.processes.fleet import PATIENCE, Fleet
from tests.gitops_objects import flux_status
from tests.harness import ask, pending_on, replies, verdict_on
from tests.real.control_plane import pod_template
from tests.real.prometheus import Exporter, Prometheus, scraping
from tests.real.test_deployment import PULL_ERROR, change, running
from tests.real.test_gitops import add_kustomization, definitions, flux_reports

__all__ = ["definitions"]

pytestmark = pytest.mark.real

PLAN = """
[[plans.prod]]
condition = "gitops"
target = "kustomization/apps"
namespace = "NAMESPACE"
[[plans.prod]]
condition = "deployment"
target = "web"
namespace = "NAMESPACE"
image = "web:{short_commit}"
[[plans.prod]]
condition = "pods"
selector = "app=web"
namespace = "NAMESPACE"
for = "1s"
[[plans.prod]]
condition = "metrics"
target = 'errors{commit="{commit}"}'
below = 0.01
for = "1s"
"""


@pytest.fixture
def exporter(programs):
    return Exporter(programs)


@pytest.fixture
async def mr(gitlab, cli, cluster, programs, exporter):
    """One that can merge, with the bot serving and the commit before it deployed."""
    prometheus = Prometheus(programs, scraping(web=exporter.address))
    await add_kustomization(cluster, flux_status(gitlab.project.branches["main"]))
    await running(cluster)
    async with aclosing(Fleet(gitlab, cli, "sqlite:///pinmerge.db")) as fleet:
        fleet.configure(PLAN.replace("NAMESPACE", cluster.name))
        kubeconfig = cluster.control_plane.kubeconfig
        fleet.hook_up(await fleet.start(KUBECONFIG=kubeconfig, PROMETHEUS_URL=prometheus.url))
        yield gitlab.open_mr()


async def merge_and_apply(mr, cluster):
    """Returns the commit that landed and the pod with its image, which has not started yet."""
    ask(mr, "then=prod")
    await pending_on(mr, "not_applied", PATIENCE)
    landed = mr.gitlab.project.branches["main"]
    await flux_reports(cluster, flux_status(landed))
    await pending_on(mr, "image_not_set", PATIENCE)
    await change(cluster, pod_template("web", f"web:{landed[:8]}"))
    [pod] = await cluster.pods(image=f"web:{landed[:8]}")
    return landed, pod


def steps(verdict):
    return [(step["condition"], step["result"]) for step in verdict["steps"]]


async def test_one_comment_goes_from_reviewed_to_healthy(mr, cluster, exporter):
    landed, pod = await merge_and_apply(mr, cluster)
    errors = f'errors{{commit="{landed}"}}'
    exporter.values[errors] = 0.5
    await cluster.set_pod(pod)
    await pending_on(mr, "not_true", PATIENCE)
    exporter.values[errors] = 0

    verdict = await verdict_on(mr, timeout=PATIENCE)
    assert (mr.state, replies(mr)) == ("merged", [verdict])
    assert (verdict["result"], verdict["sha"], verdict["merge_commit"]) == ("ok", mr.head, landed)
    assert steps(verdict) == [(each, "ok") for each in ("gitops", "deployment", "pods", "metrics")]
    applied, rollout, stable, _ = verdict["steps"]
    assert (applied["revision"], rollout["images"]) == (landed, [f"web:{landed[:8]}"])
    assert stable["pods"] == 1


async def test_a_failed_rollout_says_that_the_merge_did_land(mr, cluster):
    landed, pod = await merge_and_apply(mr, cluster)
    await cluster.set_pod(pod, "Pending", ready=False, state=PULL_ERROR)
    await pending_on(mr, "pod_stuck", PATIENCE)
    await cluster.patch("deployments", "web", {"spec": {"progressDeadlineSeconds": 1}})

    verdict = await verdict_on(mr, timeout=PATIENCE)
    assert (mr.state, replies(mr)) == ("merged", [verdict])
    assert (verdict["result"], verdict["reason"]) == ("failed", "progress_deadline")
    assert (verdict["merged"], verdict["merge_commit"]) == (True, landed)
    assert verdict["message"].startswith("The merge did land. Step 2 of 4 in prod (deployment)")
    assert (verdict["pod"], verdict["pod_reason"]) == (pod, "ImagePullBackOff")
    assert steps(verdict) == [("gitops", "ok"), ("deployment", "failed")]
