import pytest

from tests.gitops_objects import condition, flux_status
from waits.conditions.cluster_rules import flux
from waits.sources.kubernetes.objects import Object

OLD, OURS, NEWER = "a" * 40, "b" * 40, "c" * 40
DIGEST, NEXT_DIGEST = f"latest@sha256:{'d' * 64}", f"latest@sha256:{'e' * 64}"
FAILURES = ["BuildFailed", "ReconciliationFailed", "PruneFailed", "HealthCheckFailed"]


def kustomization(status, kind="GitRepository", generation=1, **spec):
    spec = {"sourceRef": {"kind": kind, "name": "api"}, **spec}
    return Object({"metadata": {"generation": generation}, "spec": spec, "status": status})


def source(revision, origin=None, suspend=False):
    artifact = {"revision": revision, "metadata": {"org.opencontainers.image.revision": origin}}
    spec = {"suspend": suspend}
    return Object({"metadata": {"name": "api"}, "spec": spec, "status": {"artifact": artifact}})


def from_oci(origin=None, attempted=DIGEST, **state):
    revisions = {
        "lastAppliedRevision": DIGEST,
        "lastAttemptedRevision": attempted,
        "lastAppliedOriginRevision": origin,
    }
    return kustomization(flux_status(OLD, **state) | revisions, "OCIRepository")


def judge(subject, its_source=None):
    asked = {each for commits in flux.commits(subject, its_source) for each in commits}
    assert asked <= {OLD, OURS, NEWER}
    return flux.judge(subject, its_source, asked - {OLD})


def outcome(subject, its_source=None):
    line = judge(subject, its_source).line("gitops", 0)
    return line["result"], line.get("reason")


@pytest.mark.parametrize(
    ("revision", "commit"),
    [
        (f"main@sha1:{OURS}", OURS),
        (f"sha1:{OURS}", OURS),
        (f"refs/heads/a@b/{OLD}@sha1:{OURS}", OURS),
        (f"release/1.2/{OURS}", OURS),
        (OURS, OURS),
        (f"main@sha256:{'f' * 64}", "f" * 64),
        (f"main@sha1:{OURS.upper()}\n", OURS),
        ("main@sha1:78b3ba1", "78b3ba1"),
        ("release/20260302", None),
        (f"main/{OURS}0", None),
        (None, None),
    ],
)
def test_spellings_of_a_revision(revision, commit):
    assert flux.commit_in(revision) == commit


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (flux_status(OURS), ("ok", None)),
        (flux_status(NEWER), ("ok", None)),
        ({"observedGeneration": -1}, ("pending", "not_applied")),
        (flux_status(OLD), ("pending", "not_applied")),
        (flux_status(OLD, OURS, "Unknown", "Progressing"), ("pending", "reconciling")),
        (flux_status(OURS, OURS, "Unknown", "Progressing"), ("pending", "reconciling")),
        (flux_status(OLD, OURS, "False", "DependencyNotReady"), ("pending", "reconciling")),
        (flux_status(OLD, OURS, "False", "ArtifactFailed"), ("pending", "reconciling")),
        *[(flux_status(OLD, OLD, "False", why), ("pending", "not_applied")) for why in FAILURES],
        *[(flux_status(OLD, OURS, "False", why), ("failed", "sync_failed")) for why in FAILURES],
        (flux_status(None, NEWER, "False", "BuildFailed"), ("failed", "sync_failed")),
        ({"conditions": [condition("Stalled", "True", "AccessDenied")]}, ("failed", "stalled")),
    ],
)
def test_each_status_has_its_outcome(status, expected):
    assert outcome(kustomization(status)) == expected


@pytest.mark.parametrize(
    "status",
    [
        flux_status(OURS),
        flux_status(OLD, OURS, "False", "BuildFailed"),
        {"conditions": [condition("Stalled", "True", "AccessDenied")]},
    ],
)
def test_a_status_from_before_the_spec_changed_decides_nothing(status):
    assert outcome(kustomization(status, generation=2))[0] == "pending"


def test_a_failure_counts_by_the_generation_of_its_condition():
    status = flux_status(OLD, OURS) | {
        "conditions": [condition("Ready", "False", "BuildFailed", 2)]
    }
    verdict = judge(kustomization(status, generation=2))
    assert verdict.fields == {"revision": OURS, "cause": "BuildFailed"}


def test_what_holds_up_our_revision_is_named():
    state = judge(kustomization(flux_status(OLD, OURS, "False", "DependencyNotReady")))
    assert "DependencyNotReady: as Flux says" in state.message


@pytest.mark.parametrize(
    ("applied", "expected"), [(OLD, ("not_in_time", "suspended")), (OURS, ("ok", None))]
)
def test_suspended(applied, expected):
    assert outcome(kustomization(flux_status(applied), generation=2, suspend=True)) == expected


@pytest.mark.parametrize(
    ("applied", "fetched", "result"),
    [(OLD, OLD, "not_in_time"), (OLD, OURS, "pending"), (OURS, OURS, "ok")],
)
def test_a_suspended_source_still_gives_what_it_has_fetched(applied, fetched, result):
    git = source(f"main@sha1:{fetched}", suspend=True)
    assert outcome(kustomization(flux_status(applied)), git)[0] == result


@pytest.mark.parametrize(
    ("subject", "its_source", "result"),
    [
        (from_oci(f"main@sha1:{OURS}"), None, "ok"),
        (from_oci(f"main@sha1:{OLD}"), source(NEXT_DIGEST, OURS), "pending"),
        (from_oci(), source(DIGEST, OURS), "ok"),
        (from_oci(OLD), source(NEXT_DIGEST, OURS, suspend=True), "pending"),
        (from_oci(OLD), source(DIGEST, OLD, suspend=True), "not_in_time"),
        (
            from_oci(OLD, NEXT_DIGEST, ready="False", reason="BuildFailed"),
            source(NEXT_DIGEST, OURS),
            "failed",
        ),
    ],
)
def test_an_artifact_counts_as_the_commit_that_its_pusher_noted(subject, its_source, result):
    assert outcome(subject, its_source)[0] == result


def test_an_artifact_with_no_commit_says_what_to_note():
    assert "names no commit in org.opencontainers.image.revision" in judge(from_oci()).message


def test_a_bucket_is_invalid():
    assert outcome(kustomization({}, "Bucket")) == ("invalid", "no_commits")
