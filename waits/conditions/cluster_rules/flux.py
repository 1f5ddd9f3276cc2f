"""What a Flux Kustomization has applied, or failed to."""

import re
from collections.abc import Set

from waits.conditions.cluster_rules.tracking import watched
from waits.core.verdict import Pending, Verdict, failed, invalid, not_in_time, ok
from waits.sources.kubernetes.objects import Object

_FAILURES = ("BuildFailed", "ReconciliationFailed", "PruneFailed", "HealthCheckFailed")


def commit_in(revision: str | None) -> str | None:
    """From `main@sha1:HEX`, `sha1:HEX`, the older `main/HEX`, or the hash alone."""
    found = re.search(r"(?:^|[/:@])([0-9a-f]{40}|[0-9a-f]{64})$", revision or "")
    return found[1] if found else None


def commits(kustomization: Object, source: Object | None) -> tuple[str | None, str | None]:
    """The commits that it last applied, and last tried to."""
    applied = kustomization.get("status.lastAppliedRevision")
    attempted = kustomization.get("status.lastAttemptedRevision")
    if kustomization.get("spec.sourceRef.kind") == "OCIRepository":
        # These are digests of an artifact. Its commit is whatever its pusher has noted.
        origins = {applied: kustomization.get("status.lastAppliedOriginRevision")}
        if source:
            noted = source.get("status.artifact.metadata", {})
            origin = noted.get("org.opencontainers.image.revision")
            origins.setdefault(source.get("status.artifact.revision"), origin)
        applied, attempted = origins.get(applied), origins.get(attempted)
    return commit_in(applied), commit_in(attempted)


def judge(kustomization: Object, source: Object | None, ours: Set[str]) -> Pending | Verdict:
    """`ours` holds those of its commits that contain the awaited one."""
    if kustomization.get("spec.sourceRef.kind") == "Bucket":
        return invalid("no_commits", "Its source is a bucket, whose revisions are no commits.")
    applied, attempted = commits(kustomization, source)
    suspended = kustomization.get("spec.suspend")
    # Suspending is a change too, and one that the controller never observes.
    settled = kustomization.condition("Ready") and (kustomization.is_observed or suspended)
    if applied in ours and settled:
        return ok(revision=applied)
    unready, stalled = kustomization.condition("Ready", "False"), kustomization.condition("Stalled")
    current = (None, kustomization.generation)
    # `status.observedGeneration` stays behind on a failure, so the condition's own counts.
    tried_ours = attempted in ours and unready and unready.generation in current
    if tried_ours and unready and unready.reason in _FAILURES:
        message = f"Flux reports {unready.reason} ({unready.message}); fix it or revert."
        return failed("sync_failed", message, revision=attempted, cause=unready.reason)
    if stalled and stalled.generation in current:
        message = f"Flux has stalled on {stalled.reason} ({stalled.message}); fix its settings."
        return failed("stalled", message, cause=stalled.reason)
    if suspended:
        return not_in_time("suspended", "The Kustomization is suspended; resume it.")
    if source and source.get("spec.suspend") and not {applied, attempted, fetched(source)} & ours:
        return not_in_time("suspended", f"Its source {source.name} is suspended; resume it.")
    if applied in ours or attempted in ours:
        return watched("reconciling", "Flux is applying a revision with the commit.")
    why = f" ({unready.reason}: {unready.message})" if unready else ""
    message = f"Flux has applied {applied[:8] if applied else 'nothing'}, without the commit{why}."
    return watched("not_applied", message, {"revision": applied})


def fetched(source: Object | None) -> str | None:
    """The commit that a Git source holds, which is applied even if the source is suspended."""
    return commit_in(source.get("status.artifact.revision")) if source else None
