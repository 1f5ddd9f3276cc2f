"""Kubernetes objects for judges' tables. Each is healthy until a test says otherwise."""

from waits.core.verdict import Verdict
from waits.sources.kubernetes.objects import Object

OOM = {"reason": "OOMKilled", "exitCode": 137}
CRASH = {"reason": "Error", "exitCode": 1}
KILLED = {"reason": "Error", "exitCode": 137}
COMPLETED = {"reason": "Completed", "exitCode": 0}
DELETING = {"deletionTimestamp": "2026-03-02T09:00:30Z"}


def said(state):
    return state.result if isinstance(state, Verdict) else "pending", state.reason


def thing(name, metadata=None, spec=None, status=None):
    metadata = {"name": name, "uid": f"uid-{name}", **(metadata or {})}
    return Object({"metadata": metadata, "spec": spec or {}, "status": status or {}})


def owned_by(name):
    return {"ownerReferences": [{"name": name, "uid": f"uid-{name}", "controller": True}]}


def condition(type, status="True", **more):
    return {"type": type, "status": status, **more}


def container(name="app", restarts=0, id=None, last=None, waiting=None, ended=None):
    state = {"waiting": {"reason": waiting}} if waiting else {"running": {}}
    return {
        "name": name,
        "containerID": id or f"{name}-{restarts}",
        "restartCount": restarts,
        "state": {"terminated": ended} if ended else state,
        "lastState": {"terminated": last} if last else {},
    }


def pod(name="web-1", *apps, ready=True, since="09:00", init=None, sidecar=None, **parts):
    """`parts` are `metadata`, `spec`, and any field of the status."""
    metadata, spec = parts.pop("metadata", None), parts.pop("spec", {})
    inits = [{"name": init["name"]}] if init else []
    inits += [{"name": sidecar["name"], "restartPolicy": "Always"}] if sidecar else []
    status = {
        "phase": "Running",
        "conditions": [condition("Ready", str(ready), lastTransitionTime=since)],
        "initContainerStatuses": list(filter(None, [init, sidecar])),
        "containerStatuses": list(apps) or [container()],
    }
    return thing(name, metadata, {"initContainers": inits, **spec}, status | parts)
