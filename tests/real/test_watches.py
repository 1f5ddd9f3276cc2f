"""The Kubernetes client, by way of a wait for a Job that ends when it is suspended."""

import json
import os
import subprocess
import tempfile
from asyncio import create_task, gather
from base64 import b64encode

import httpx
import pytest

from tests.real.control_plane import pod_template
from tests.real.programs import program
from tests.real.relay import Relay
from waits.conditions import spec_of
from waits.conditions.cluster_rules.tracking import watched
from waits.core.engine import Wait
from waits.core.spec import Sources
from waits.core.verdict import Stop
from waits.sources.kubernetes import api, kubeconfig, watch
from waits.sources.kubernetes.cluster import Cluster

pytestmark = pytest.mark.real

EXPIRED = {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}


@pytest.fixture(autouse=True)
async def job(cluster):
    spec = {"template": pod_template("migrate", restartPolicy="Never")}
    await cluster.create("jobs", {"metadata": {"name": "migrate"}, "spec": spec})


@pytest.fixture
def configure(cluster, caller, tmp_path):
    """Write the caller's kubeconfig. By default it is the administrator's."""
    plane = cluster.control_plane

    def write(user=None, **settings):
        settings = {
            "server": plane.url,
            "certificate-authority": str(plane.certificate),
            **settings,
        }
        context = {"cluster": "lab", "user": "me", "namespace": cluster.name}
        config = {
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": settings}],
            "users": [{"name": "me", "user": user or {"token": plane.tokens["admin"]}}],
            "contexts": [{"name": "lab", "context": context}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        caller.environ["KUBECONFIG"] = str(tmp_path / "config")

    return write


@pytest.fixture
async def relay(cluster, configure):
    async with Relay(cluster.control_plane).serve() as relay:
        configure(server=relay.url)
        yield relay


def start(caller, **values):
    return create_task(caller.wait("job", target="migrate", timeout=30, **values))


async def resting(caller, relay):
    """A wait with both of its watches open: on the Job, and on its pods."""
    waiting = start(caller)
    await relay.has_watches(2)
    return waiting


async def suspend(cluster):
    await cluster.patch("jobs", "migrate", {"spec": {"suspend": True}})


async def reason(waiting):
    return (await waiting)["reason"]


async def reader_token(cluster, verbs=("get", "list", "watch")):
    """Given once the rights are in force, which is a moment after they are stored."""
    plane = cluster.control_plane
    await cluster.grant_reader(
        {"apiGroups": ["", "batch"], "resources": ["pods", "jobs"], "verbs": verbs}
    )
    headers = {"Authorization": f"Bearer {plane.tokens['reader']}"}
    with httpx.Client(**plane.options | {"headers": headers}) as reader:
        await cluster.until(
            "jobs", lambda _: reader.get(cluster.path("jobs", "migrate")).is_success
        )
    return plane.tokens["reader"]


def plugin_reading(file, version="v1"):
    command = {"command": "cat", "args": [str(file)]}
    return {"exec": {"apiVersion": f"client.authentication.k8s.io/{version}", **command}}


def issue(file, **status):
    file.write_text(json.dumps({"kind": "ExecCredential", "status": status}))


async def test_a_resting_wait_lists_once_and_watches(cluster, caller, relay):
    waiting = await resting(caller, relay)
    await suspend(cluster)

    assert await reason(waiting) == "suspended"
    assert relay.verbs("jobs") == relay.verbs("pods") == ["list", "watch"]
    await relay.has_watches(0)


async def test_a_watch_resumes_and_misses_nothing(cluster, caller, relay):
    waiting = await resting(caller, relay)
    relay.open.clear()
    relay.cut()
    await caller.reaches("unreachable")

    await suspend(cluster)
    relay.open.set()

    assert await reason(waiting) == "suspended"
    assert relay.verbs("jobs") == ["list", "watch", "watch"]


@pytest.mark.parametrize(
    ("answer", "verbs"),
    [
        ((200, {"type": "ERROR", "object": EXPIRED}), ["list", "watch"]),
        ((410, EXPIRED), ["list", "watch"]),
        ((200, {"type": "ERROR", "object": {"code": 500}}), ["list", "watch"]),
        ((200, "a sign-in page"), ["watch"]),
        ((429, {}), ["watch"]),
        ((503, {}), ["watch"]),
    ],
)
async def test_after_a_bad_answer_the_wait_goes_on(cluster, caller, relay, answer, verbs):
    relay.next_watches.append(answer)
    waiting = await resting(caller, relay)
    await suspend(cluster)

    assert await reason(waiting) == "suspended"
    assert relay.verbs("jobs") == ["list", "watch", *verbs]


async def test_a_deletion_in_an_expired_gap_is_found_by_the_new_list(cluster, caller, relay):
    waiting = await resting(caller, relay)
    relay.open.clear()
    relay.cut()

    await cluster.delete("jobs", "migrate", propagationPolicy="Background")
    relay.next_watches += [(410, EXPIRED)]
    relay.open.set()

    assert await reason(waiting) == "deleted"
    assert relay.verbs("jobs").count("list") == 2


async def test_the_servers_own_410_brings_a_new_list(cluster, caller, relay, monkeypatch):
    """A new kind's history starts at its first use, so version 1 is too old for it."""
    definition = {
        "group": "lab.test",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {"name": "v1", "served": True, "storage": True}
            | {"schema": {"openAPIV3Schema": {"type": "object"}}}
        ],
    }
    body = {"metadata": {"name": "widgets.lab.test"}, "spec": definition}
    await cluster.http.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=body)
    cluster.control_plane.kubectl("wait", "--for=condition=Established", "crd/widgets.lab.test")
    list_objects, versions = watch.list_objects, ["1"]

    async def stale_at_first(*arguments):
        objects, version = await list_objects(*arguments)
        return objects, versions.pop() if versions else version

    monkeypatch.setattr(watch, "list_objects", stale_at_first)
    widget = {"apiVersion": "lab.test/v1", "kind": "Widget", "metadata": {"name": "new"}}
    async with Sources(caller.environ) as sources:
        wait, query = Wait(30), watch.Query("lab.test/v1", "widgets", cluster.name)
        with Cluster.of(sources, None, None).watching(wait.signal, query) as view:
            await wait.until(view.read, lambda seen: seen)
            (await cluster.http.post(f"/{query.path}", json=widget)).raise_for_status()
            found = await wait.until(view.read, lambda seen: seen.objects or watched("none", ""))

    assert [each.name for each in found] == ["new"]
    assert "watch list" in " ".join(relay.verbs("widgets"))


async def test_a_half_open_connection_is_replaced(cluster, caller, relay, monkeypatch):
    monkeypatch.setattr(api, "SILENCE", 2)
    waiting = await resting(caller, relay)
    relay.go_silent()

    await suspend(cluster)

    assert await reason(waiting) == "suspended"
    assert relay.verbs("jobs").count("watch") >= 2


async def test_waits_on_the_same_objects_share_their_watches(cluster, caller, relay):
    spec = spec_of("job").load({"target": "migrate"})
    async with Sources(caller.environ) as sources:
        first, *others = (create_task(spec.run(Wait(30), sources)) for _ in range(20))
        await relay.has_watches(2)
        first.cancel()

        await suspend(cluster)

        assert {verdict.reason for verdict in await gather(*others)} == {"suspended"}
        assert relay.verbs("jobs") == relay.verbs("pods") == ["list", "watch"]
        await relay.has_watches(0)


async def test_a_fault_in_a_watch_ends_its_waits(caller, relay, monkeypatch):
    relay.next_watches.append((200, {"type": "ADDED", "object": {}}))
    monkeypatch.setattr(watch, "_parse", lambda line: 1 / 0)
    assert await reason(start(caller)) == "unexpected"


@pytest.mark.parametrize(("granted", "missing"), [([], "list"), (["list"], "watch")])
async def test_a_403_names_the_missing_permission(cluster, caller, granted, missing):
    await reader_token(cluster, ["get", *granted])

    verdict = await start(caller, context="reader", namespace=cluster.name)

    assert (verdict["result"], verdict["reason"]) == ("denied", "forbidden")
    assert verdict["permission"] == f"{missing} jobs.batch in namespace {cluster.name}"


async def test_a_kind_that_is_not_installed_is_invalid(cluster, caller):
    async with Sources(caller.environ) as sources:
        with pytest.raises(Stop, match=r"no widgets\.absent\.test; is its controller") as stop:
            await Cluster.of(sources, None, None).served_version("absent.test", "widgets")
    assert stop.value.verdict.result == "invalid"


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_a_plugins_token_is_rejected_mid_wait(
    cluster, caller, relay, configure, tmp_path, version
):
    admin, file = cluster.control_plane.tokens["admin"], tmp_path / "issued"
    issue(file, token=admin)
    configure(plugin_reading(file, version), server=relay.url)
    waiting = await resting(caller, relay)

    file.unlink()
    relay.expire(admin)
    await caller.reaches("no_credentials")
    await suspend(cluster)
    issue(file, token=await reader_token(cluster))

    assert await reason(waiting) == "suspended"


async def test_a_plugins_token_is_not_sent_past_its_timestamp(
    cluster, caller, relay, configure, tmp_path
):
    file, reader = tmp_path / "issued", await reader_token(cluster)
    admin = cluster.control_plane.tokens["admin"]
    issue(file, token=admin, expirationTimestamp="2001-01-01T00:00:00Z")
    configure(plugin_reading(file), server=relay.url)
    waiting = await resting(caller, relay)

    issue(file, token=reader)
    relay.requests.clear()
    relay.cut()
    await suspend(cluster)

    assert await reason(waiting) == "suspended"
    assert {each.token for each in relay.requests} == {reader}


async def test_in_a_pod_the_service_account_is_used_and_its_token_rotates(
    cluster, caller, relay, tmp_path, monkeypatch
):
    old, new = await service_account_tokens(cluster)
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    (tmp_path / "token").write_text(old)
    (tmp_path / "namespace").write_text(cluster.name)
    (tmp_path / "ca.crt").write_bytes(cluster.control_plane.certificate.read_bytes())
    relay.prefix = ""
    caller.environ = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": relay.port}
    waiting = await resting(caller, relay)

    (tmp_path / "token").write_text(new)
    relay.expire(old)
    await suspend(cluster)

    assert await reason(waiting) == "suspended"
    assert {each.token for each in relay.requests} == {old, new}


async def service_account_tokens(cluster):
    await cluster.create("serviceaccounts", {"metadata": {"name": "agent"}})
    await reader_token(cluster)
    subject = {"kind": "ServiceAccount", "name": "agent"}
    await cluster.patch("rolebindings", "reader", {"subjects": [subject]})
    issued = [await cluster.create("serviceaccounts/agent/token", {"spec": {}}) for _ in range(2)]
    return [each["status"]["token"] for each in issued]


@pytest.mark.parametrize("form", ["files", "data", "plugin"])
async def test_a_client_certificate(cluster, caller, configure, tmp_path, monkeypatch, form):
    plane, certificate, key = cluster.control_plane, tmp_path / "me.crt", tmp_path / "me.key"
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=system:masters/CN=me"
        f" -CA {plane.certificate} -CAkey {plane.key} -out {certificate} -keyout {key}"
    )
    subprocess.run([program("openssl"), *request.split()], check=True, capture_output=True)
    files = {"client-certificate": certificate, "client-key": key}
    pems = {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}
    issue(tmp_path / "issued", **pems)
    users = {
        "files": {name: file.name for name, file in files.items()},
        "data": {f"{name}-data": encoded(file) for name, file in files.items()},
        "plugin": plugin_reading(tmp_path / "issued"),
    }
    # With no authority in the kubeconfig, the system's count.
    configure(users[form], **{"certificate-authority": None})
    monkeypatch.setenv("SSL_CERT_FILE", str(plane.certificate))
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    await suspend(cluster)

    assert await reason(start(caller)) == "suspended"
    assert os.listdir(temporary) == []
    assert key.exists()


def encoded(file):
    return b64encode(file.read_bytes()).decode()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"tls-server-name": "lab.test"}, "suspended"),
        ({"certificate-authority": "typo"}, "bad_settings"),
        ({"tls-server-name": "other.test"}, "untrusted_certificate"),
        ({"certificate-authority": None}, "untrusted_certificate"),
        ({"certificate-authority": None, "insecure-skip-tls-verify": True}, "suspended"),
    ],
)
async def test_whom_it_trusts(cluster, caller, configure, settings, expected):
    configure(**settings)
    await suspend(cluster)
    assert await reason(start(caller)) == expected


async def test_a_wrong_token_is_denied_and_not_shown(caller, configure):
    configure({"token": "mistyped"})
    verdict = await start(caller)
    assert (verdict["result"], verdict["reason"]) == ("denied", "bad_token")
    assert "mistyped" not in json.dumps(verdict)


async def test_it_acts_as_the_user_that_the_kubeconfig_names(cluster, caller, configure):
    configure({"token": cluster.control_plane.tokens["admin"], "as": "visitor"})
    assert 'User "visitor" cannot list' in (await start(caller))["message"]


async def test_a_cluster_on_this_machine_is_reached_with_no_proxy(
    cluster, caller, relay, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{relay.port}")
    await suspend(cluster)
    assert await reason(start(caller)) == "suspended"
