"""The end of a rollout, on a real control plane.

`pinmerge wait deployment` and `kubectl rollout status` take turns, each on a new Deployment. The
time runs from the report that its pod is ready, so both figures include the controllers' work.
"""

from statistics import median

from benchmarks.cluster import real_cluster
from benchmarks.commands import time_to_notice
from benchmarks.table import Row
from tests.harness import PINMERGE
from tests.real.control_plane import pod_template, workload
from tests.real.programs import program


async def trial(cluster, name, *command, **options):
    await cluster.create("deployments", workload(name, pod_template(name, image=name)))
    [pod] = await cluster.pods(image=name)
    times = await time_to_notice(lambda: cluster.set_pod(pod), *command, name, **options)
    assert (await cluster.get("deployments", name))["status"]["availableReplicas"] == 1
    return times


async def measure(run):
    wait = PINMERGE, "wait", "deployment"
    status = program("kubectl"), "rollout", "status", "deployment"
    ours, theirs = [], []
    async with real_cluster() as cluster:
        for n in range(run.scaled(15)):
            ours.append(await trial(cluster, f"ours-{n}", *wait))
            theirs.append(await trial(cluster, f"theirs-{n}", *status, says="successfully rolled"))
    printed, exited = map(median, zip(*ours, strict=True))
    kubectl_printed, kubectl_exited = map(median, zip(*theirs, strict=True))

    yield Row("To the verdict", printed, beside=("kubectl", kubectl_printed), ratio_at_most=1.5)
    yield Row("To the exit", exited, beside=("kubectl", kubectl_exited))
