"""What an Argo CD Application has synced, or failed to."""

import re
from collections.abc import Set
from dataclasses import replace

from waits.conditions.cluster_rules.tracking import watched
from waits.core.verdict import Pending, Verdict, failed, not_in_time, ok
from waits.sources.kubernetes.objects import Json, Object, one_line

DEGRADED_PATIENCE = 3.0
"""Seconds for which Degraded may be a passing state of a rollout."""

_COMPARED, _SYNCED = "status.sync", "status.operationState.syncResult"


def commits(app: Object) -> set[str]:
    return {*_commits(app, _COMPARED), *_commits(app, _SYNCED)}


def judge(app: Object, ours: Set[str], degraded_for: float) -> Pending | Verdict:
    """`ours` holds those of its commits that contain the awaited one."""
    # `sync.revision` is what was compared. It moves on while the app is still out of sync.
    compared = next((each for each in _commits(app, _COMPARED) if each in ours), None)
    tried = next((each for each in _commits(app, _SYNCED) if each in ours), None)
    phase = app.get("status.operationState.phase")
    dry_run = app.get("status.operationState.operation.sync.dryRun")
    if app.get("operation") or phase in ("Running", "Terminating"):
        return watched("syncing", "Argo CD is syncing.")
    # Before anything else: a failed post-sync hook leaves the app Synced.
    if tried and phase in ("Failed", "Error") and not dry_run:
        cause = one_line(app.get("status.operationState.message"))
        return failed(
            "sync_failed", f"The sync failed ({cause}); fix it or revert.", revision=tried
        )
    if not compared or not _compared_with_the_spec(app):
        return _behind(app)
    if app.get("status.sync.status") != "Synced":
        return _nothing_will_sync(app) or watched("out_of_sync", "The commit is not synced yet.")
    finished, reconciled = map(
        app.time, ("status.operationState.finishedAt", "status.reconciledAt")
    )
    if finished and reconciled and reconciled < finished and not dry_run:
        return watched("syncing", "Its health is still that from before the sync.")
    return _health(app, compared, degraded_for)


def _health(app: Object, revision: str, degraded_for: float) -> Pending | Verdict:
    health = one_line(app.get("status.health.status", "Unknown"))
    unhealthy = watched("not_healthy", f"The commit is synced, and the app is {health}.")
    match health:
        case "Healthy":
            return ok(revision=revision)
        case "Suspended":
            return not_in_time("suspended", "A part of the app is suspended; resume it.")
        case "Degraded" if degraded_for >= DEGRADED_PATIENCE:
            message = "The commit is synced, and the app is Degraded; fix it or revert."
            return failed("degraded", message, revision=revision)
        case "Degraded":
            return replace(unhealthy, reason="degraded", due=DEGRADED_PATIENCE - degraded_for)
    return unhealthy


def _behind(app: Object) -> Pending:
    problems = (
        each for each in app.get("status.conditions", ()) if "Error" in each.get("type", "")
    )
    why = next((f" ({each['type']}: {one_line(each.get('message'))})" for each in problems), "")
    return watched("not_applied", f"Argo CD has not seen a revision with the commit{why}.")


def _nothing_will_sync(app: Object) -> Verdict | None:
    if app.get("status.sync.status") != "OutOfSync":
        return None
    automated = app.get("spec.syncPolicy.automated")
    if automated is None or automated.get("enabled") is False:
        return not_in_time("manual_sync", "The app is not synced automatically; sync it.")
    differing = [
        each for each in app.get("status.resources", ()) if each.get("status") == "OutOfSync"
    ]
    only_pruning = differing and all(each.get("requiresPruning") for each in differing)
    if only_pruning and not automated.get("prune"):
        return not_in_time("prune_required", "Only pruning is left, and it is off; prune by hand.")
    return None


def _sources(app: Object, path: str) -> list[Json]:
    return list(app.get(f"{path}.sources") or filter(None, [app.get(f"{path}.source")]))


def _commits(app: Object, path: str) -> list[str]:
    """Those of Git sources. A chart's revision is its version, and an image's its digest."""
    revisions = app.get(f"{path}.revisions") or [app.get(f"{path}.revision", "")]
    charts = {number for number, source in enumerate(_sources(app, "spec")) if source.get("chart")}
    # With the source hydrator, what is synced is a generated commit.
    hydration = app.get("status.sourceHydrator.lastSuccessfulOperation", {})
    return [
        hydration.get("drySHA", each) if each == hydration.get("hydratedSHA") else each
        for number, each in enumerate(revisions)
        if number not in charts and re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", each)
    ]


def _compared_with_the_spec(app: Object) -> bool:
    """`generation` cannot tell, since it rises with each write of the status."""

    def places(path: str) -> list[list[object]]:
        keys = ("repoURL", "path", "targetRevision")
        return [[source.get(key) or None for key in keys] for source in _sources(app, path)]

    compared, wanted = places("status.sync.comparedTo"), places("spec")
    return not compared or not wanted or compared == wanted
