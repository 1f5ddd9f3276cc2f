"""From a change to the verdict line of a `pinmerge wait` that is already waiting.

The watched change is a Job's status, written to a real API server. The Job is marked as managed
elsewhere, so no controller is in between. The pod's log comes through that server too.
"""

from pathlib import Path
from statistics import median

from benchmarks.cluster import real_cluster
from benchmarks.commands import time_to_notice
from benchmarks.table import Row
from tests.harness import PINMERGE
from tests.real.control_plane import now, pod_template
from tests.real.kubelet import Kubelet


async def job_completes(kubelet, name):
    async def complete():
        met = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
        status = {"startTime": now(), "completionTime": now(), "succeeded": 1, "conditions": met}
        await kubelet.cluster.patch("jobs", f"{name}/status", {"status": status})

    template = pod_template(name, restartPolicy="Never")
    spec = {"managedBy": "example.com/benchmark", "template": template}
    await kubelet.cluster.create("jobs", {"metadata": {"name": name}, "spec": spec})
    return await time_to_notice(complete, PINMERGE, "wait", "job", name)


async def pod_prints(kubelet, name):
    async def append():
        pod.print("ready")

    pod = await kubelet.run(name)
    return await time_to_notice(append, PINMERGE, "wait", "logs", name, "--match", "ready")


async def file_grows(name):
    async def append():
        with open(name, "a") as file:
            file.write("ready\n")

    Path(name).write_text("starting\n")
    return await time_to_notice(append, PINMERGE, "wait", "file", name, "--match", "ready")


async def measure(run):
    async with real_cluster() as cluster, Kubelet(cluster).serve() as kubelet:
        trials = {
            "Watched change to verdict": lambda name: job_completes(kubelet, name),
            "Line in a pod's log to verdict": lambda name: pod_prints(kubelet, name),
            "Line in a file to verdict": file_grows,
        }
        for figure, trial in trials.items():
            times = [await trial(f"trial-{n}") for n in range(run.scaled(7))]
            yield Row(figure, median(printed for printed, _ in times), at_most=0.1)
