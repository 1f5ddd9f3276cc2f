"""Flux's and Argo CD's objects as their controllers write them, and a git repository."""

import subprocess

EARLIER, LATER = "2026-03-02T09:00:00Z", "2026-03-02T09:05:00Z"
GIT = {"repoURL": "https://gitlab.example.com/shop/api.git", "path": "deploy"}
CHART = {"repoURL": "https://charts.example.com", "chart": "redis", "targetRevision": "18.1.0"}


def condition(type, status, reason, generation=1):
    return {
        "type": type,
        "status": status,
        "reason": reason,
        "message": "as Flux says",
        "observedGeneration": generation,
        "lastTransitionTime": EARLIER,
    }


def flux_status(applied, attempted=None, ready="True", reason="ReconciliationSucceeded"):
    return {
        "observedGeneration": 1,
        "lastAppliedRevision": applied and f"main@sha1:{applied}",
        "lastAttemptedRevision": f"main@sha1:{attempted or applied}",
        "conditions": [condition("Ready", ready, reason)],
    }


def argo_status(compared, sync="Synced", health="Healthy", synced=None, phase="Succeeded"):
    """A list in place of a commit gives one revision for each source."""

    def at(revision):
        return {"revisions" if isinstance(revision, list) else "revision": revision}

    return {
        "sync": {"status": sync, **at(compared)},
        "health": {"status": health},
        "reconciledAt": EARLIER,
        "operationState": {
            "phase": phase,
            "message": "as Argo CD says",
            "finishedAt": EARLIER,
            "syncResult": at(synced or compared),
        },
    }


class Repository:
    def __init__(self, folder, *cloning):
        self.folder = folder
        folder.mkdir()
        self.git(*(("clone", *cloning, ".") if cloning else ("init", "--initial-branch=main")))

    @property
    def url(self):
        return self.folder.as_uri()

    def git(self, *arguments):
        command = ["git", "-c", "user.name=dev", "-c", "user.email=dev@example.com", *arguments]
        done = subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self, title="Change"):
        self.git("commit", "--allow-empty", "--message", title)
        return self.git("rev-parse", "HEAD")
