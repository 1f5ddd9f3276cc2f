"""Cluster waits through the bot, for callers that have its API token and nothing else."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.examples import example
from tests.harness import API_TOKEN, PINMERGE
from tests.real.control_plane import pod_template
from tests.real.test_deployment import change, running
from tests.real.test_job import CRASH, end_pod, job

pytestmark = pytest.mark.real


@pytest.fixture
async def server(cli, control_plane):
    cli.environ = cli.environ | {"PINMERGE_API_TOKEN": API_TOKEN}
    _, url = await cli.serve(KUBECONFIG=control_plane.kubeconfig)
    del cli.environ["GITLAB_TOKEN"]
    return url


async def test_the_line_and_exit_code_are_the_same_without_a_kubeconfig(cli, cluster, server):
    await cluster.create("jobs", job())
    await end_pod(cluster, CRASH)
    await cluster.until("jobs", lambda jobs: "Failed" in json.dumps(jobs[0]["status"]))
    await running(cluster)
    calls = {
        0: "deployment web --image web:1",
        1: "job migrate",
        2: "pods -l app=(web --for 1s",
        3: "pods -l app=web --for 1h",
        124: "deployment web --image web:2 --timeout 3s",
    }

    for code, call in calls.items():
        command = "wait", *call.split(), "-n", cluster.name
        here, there = await asyncio.gather(
            cli.run(*command, KUBECONFIG=cluster.control_plane.kubeconfig),
            cli.run(*command, "--server", server),
        )
        assert here.code == there.code == code
        assert {**here.line, "elapsed": 0} == {**there.line, "elapsed": 0}
    assert (await cli.run(*command)).line["reason"] == "bad_settings"


async def test_the_example_ci_job_ends_with_the_rollout(cluster, server):
    [ci_job] = example("gitlab-ci.yml").values()
    own = {"PINMERGE_SERVER": server, "NAMESPACE": cluster.name}
    assert own.keys() <= ci_job["variables"].keys()
    given = {"CI_REGISTRY_IMAGE": "web", "CI_COMMIT_SHORT_SHA": "78b3ba1c"}
    await running(cluster)

    [script] = ci_job["script"]
    shell = await asyncio.create_subprocess_shell(
        f"exec {script}",
        env={"PATH": str(Path(PINMERGE).parent), "PINMERGE_API_TOKEN": API_TOKEN, **own, **given},
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        await change(cluster, pod_template("web", "web:78b3ba1c"))
        await cluster.set_pod(*await cluster.pods(image="web:78b3ba1c"))
        stdout, _ = await asyncio.wait_for(shell.communicate(), 60)
    finally:
        if shell.returncode is None:
            shell.kill()
    assert (shell.returncode, json.loads(stdout)["images"]) == (0, ["web:78b3ba1c"])
