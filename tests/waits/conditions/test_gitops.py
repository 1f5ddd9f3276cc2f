import pytest

from waits.conditions.gitops import Ancestry, Gitops, Lineage
from waits.core.verdict import Pending, failed, not_in_time, ok

OLD, OURS, NEWER, FOREIGN = "a" * 40, "b" * 40, "c" * 40, "d" * 40


@pytest.fixture
def asked():
    return []


@pytest.fixture
def ancestry(asked):
    async def contains(revision, commit):
        asked.append(revision)
        return {OLD: False, NEWER: True}.get(revision)

    return Ancestry(OURS[:7], contains)


@pytest.mark.parametrize(
    ("revisions", "ours", "unknown"),
    [
        ([[OLD], [NEWER]], {NEWER}, []),
        ([[OLD], [FOREIGN]], set(), [FOREIGN]),
        pytest.param([[FOREIGN, OLD]], set(), [], id="a source from another repository"),
        ([[]], set(), []),
    ],
)
async def test_lineage(ancestry, revisions, ours, unknown):
    assert await ancestry.trace(revisions) == Lineage(ours, unknown)


async def test_an_equal_hash_needs_no_repository(ancestry, asked):
    assert (await ancestry.trace([[FOREIGN, OURS]])).ours == {OURS}
    assert asked == []


async def test_only_an_unknown_commit_is_asked_about_again(ancestry, asked):
    for _ in range(2):
        await ancestry.trace([[OLD], [NEWER], [FOREIGN]])
    assert asked == [OLD, NEWER, FOREIGN, FOREIGN]


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        (Pending("not_applied", ""), "unknown_commit"),
        (not_in_time("suspended", ""), "unknown_commit"),
        (failed("stalled", ""), "stalled"),
        (ok(), ""),
    ],
)
def test_an_unknown_commit_is_not_a_no(state, reason):
    assert Lineage(set(), [FOREIGN]).unless_in_doubt(state).reason == reason


@pytest.mark.parametrize(
    ("typed", "target"),
    [
        ("ks/apps", "kustomization/apps"),
        (" Kustomization/Apps\r\n", "kustomization/apps"),
        ("kustomizations.kustomize.toolkit.fluxcd.io/apps", "kustomization/apps"),
        ("app/web", "application/web"),
        ("apps/web", "application/web"),
    ],
)
def test_kubectls_spellings_of_a_target(typed, target):
    assert str(Gitops.load({"target": typed, "commit": OURS}).target) == target


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"target": "web"}, "give kustomization/NAME or application/NAME"),
        ({"target": "ks/a,b"}, "is not a Kubernetes name"),
        ({"commit": "main"}, "a SHA is 7 to 64 hex digits"),
        ({"project": "shop/api", "repo": "."}, "either --project or --repo"),
    ],
)
async def test_bad_arguments(caller, values, said):
    verdict = await caller.wait("gitops", **{"target": "ks/apps", "commit": OURS, **values})
    assert verdict["result"] == "invalid"
    assert said in verdict["message"]
