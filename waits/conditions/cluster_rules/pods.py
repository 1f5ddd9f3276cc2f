"""What a pod's status says about why it is not well."""

from collections.abc import Iterable

from waits.conditions.cluster_rules.tracking import watched
from waits.core.verdict import Line, Pending
from waits.sources.kubernetes.objects import Json, Object, containers, one_line

_STARTING = ("ContainerCreating", "PodInitializing")


def stuck(pods: Iterable[Object]) -> Pending | None:
    """The first pod that is held up by more than starting, such as by `ImagePullBackOff`."""
    for pod in pods:
        if cause := _obstacle(pod):
            message = f"Pod {pod.name} is held up by {cause}."
            return watched("pod_stuck", message, {"pod": pod.name, "pod_reason": cause})
    return None


def _obstacle(pod: Object) -> str | None:
    if unscheduled := pod.condition("PodScheduled", "False"):
        return unscheduled.reason
    reasons = (one_line(each.waiting.get("reason")) for each in containers(pod))
    return next((reason for reason in reasons if reason and reason not in _STARTING), None)


def death(pod: Object) -> Line | None:
    """Why the pod, or a container of it, has failed."""
    for container in containers(pod):
        for end in (container.terminated, container.last_terminated):
            if end.get("exitCode") or was_oom_killed(end):
                return ending(pod, container.name, end)
    if pod.get("status.phase") == "Failed":
        return {"pod": pod.name, "pod_reason": one_line(pod.get("status.reason", "Failed"))}
    return None


def ending(pod: Object, container: str, end: Json) -> Line:
    reason, code = one_line(end.get("reason")) or None, end.get("exitCode")
    return {"pod": pod.name, "container": container, "pod_reason": reason, "exit_code": code}


def was_oom_killed(end: Json) -> bool:
    # Not by the exit code: 137 is any SIGKILL, and a killed child can leave any code.
    return end.get("reason") == "OOMKilled"
