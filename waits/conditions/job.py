from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from waits.conditions.cluster_rules.cronjobs import RUN_DUE, is_scheduled_run, judge_schedule
from waits.conditions.cluster_rules.pods import death, stuck
from waits.conditions.cluster_rules.spec import ClusterSpec, Named, Scope, named
from waits.conditions.cluster_rules.tracking import Tracked, watched
from waits.core.engine import Wait
from waits.core.spec import Sources, option
from waits.core.verdict import NotYet, Pending, Stop, Verdict, failed, not_in_time, ok
from waits.sources.kubernetes.objects import Object, is_finished


@dataclass(frozen=True, kw_only=True)
class Job(ClusterSpec):
    """A Job is complete, or a CronJob's next scheduled run is.

    Fails at once when the Job does, with its pod's reason. A suspended one is not_in_time, and so
    is a CronJob whose next run is past the deadline. Runs that are already active, or made by
    hand, do not count.
    """

    example = "pinmerge wait job migrate -n shop"

    target: Named = option(
        "[cronjob/]NAME", "its name", named({"job": "job", "cronjob": "cj"}, "job")
    )

    async def run(self, wait: Wait, sources: Sources) -> Verdict:
        with self.scope(wait, sources) as scope:
            view = scope.watch("batch/v1", f"{self.target.kind}s", name=self.target.name)
            tracked = Tracked(view, self.target, scope.namespace)
            job = tracked if self.target.kind == "job" else await _next_run(wait, scope, tracked)
            verdict = job if isinstance(job, Verdict) else await _outcome(wait, scope, job)
        return verdict.adding(object=str(self.target), namespace=scope.namespace)


def judge(job: Object, pods: Iterable[Object]) -> Pending | Verdict:
    """`pods` are the Job's own, deleted ones too."""
    if job.condition("Complete"):
        return ok(job=job.name)
    # FailureTarget fixes the outcome while pods are still stopping.
    if failure := job.condition("Failed") or job.condition("FailureTarget"):
        newest_first = sorted(pods, key=lambda pod: pod.get("metadata.creationTimestamp", ""))[::-1]
        cause = next(filter(None, map(death, newest_first)), {})
        detail = f": pod {cause['pod']} ended as {cause['pod_reason']}" if cause else ""
        message = f"Job {job.name} failed with {failure.reason}{detail}; read its log."
        return failed("job_failed", message, job=job.name, job_reason=failure.reason, **cause)
    if job.get("spec.suspend"):
        return not_in_time("suspended", f"Job {job.name} is suspended; resume it.", job=job.name)
    live = (pod for pod in pods if not is_finished(pod) and not pod.is_being_deleted)
    return stuck(live) or watched("running", f"Job {job.name} is running.", {"job": job.name})


async def _outcome(wait: Wait, scope: Scope, tracked: Tracked) -> Verdict:
    dead: dict[str, Object] = {}

    async def observe() -> tuple[Object, list[Object]]:
        job, pods = await tracked.read(), []
        if job.condition("Complete"):
            return job, []
        # Pods only explain. The outcome is known without the right to read them.
        with suppress(Stop, NotYet):
            view = scope.watch("v1", "pods", labels=job.selector)
            seen = await view.read()
            dead.update({pod.uid: pod for pod in seen.passed + seen.deleted if death(pod)})
            pods = seen.objects
            if job.condition("Failed") or job.condition("FailureTarget"):
                pods = await view.fresh()
        return job, list((dead | {pod.uid: pod for pod in pods}).values())

    return await wait.until(observe, lambda seen: tracked.unless_deleted(judge(*seen)))


async def _next_run(wait: Wait, scope: Scope, cronjob: Tracked) -> Tracked | Verdict:
    # Watched from before the run starts: with a history limit of 0, its Job is gone in moments.
    jobs = scope.watch("batch/v1", "jobs")
    earlier: set[str] | None = None
    scheduled: set[str | None] = set()

    async def probe() -> Tracked | Pending | Verdict:
        nonlocal earlier
        if earlier is None:
            earlier = {job.uid for job in (await jobs.read()).objects}
        current, seen = await cronjob.read(), await jobs.read()
        for job in seen.deleted + seen.objects:
            if job.uid not in earlier and is_scheduled_run(job, current):
                return Tracked(jobs, Named("job", job.name), scope.namespace, known=job)
        scheduled.add(current.get("status.lastScheduleTime"))
        # Once that time has moved, the run has started, and its Job's event is on the way.
        started = len(scheduled) > 1
        state = RUN_DUE if started else judge_schedule(current, scope.cluster.api.now(), wait.left)
        return cronjob.unless_deleted(state)

    return await wait.repeat(probe)
