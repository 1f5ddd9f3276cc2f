import pytest

from tests.gitops_objects import Repository
from waits.core.verdict import Stop
from waits.sources.git import check_repository, contains

pytestmark = pytest.mark.real_time


@pytest.fixture
def origin(own_home):
    return Repository(own_home / "the origin")


async def test_a_commit_is_in_itself_and_its_descendants(origin):
    old, ours, newer = (origin.commit() for _ in range(3))
    origin.git("checkout", old)
    aside = origin.commit("Aside")

    expected = {old: False, ours: True, newer: True, aside: False, "f" * 40: None}
    assert {each: await contains("~/the origin", each, ours[:7]) for each in expected} == expected
    assert await contains("~/the origin", newer, "f" * 7) is None


async def test_a_gap_in_a_shallow_clone_is_not_a_no(origin, tmp_path):
    old, ours = origin.commit(), origin.commit()
    clone = Repository(tmp_path / "clone", "--depth=2", origin.url)
    *_, newer = (origin.commit() for _ in range(3))
    clone.git("fetch", "--depth=1")

    assert await contains(str(clone.folder), old, ours) is False
    assert await contains(str(clone.folder), newer, ours) is None
    clone.git("fetch", "--unshallow")
    assert await contains(str(clone.folder), newer, ours) is True


async def test_a_partial_clone_is_not_made_to_fetch(origin, tmp_path):
    origin.git("config", "uploadpack.allowFilter", "true")
    ours = origin.commit()
    clone = Repository(tmp_path / "clone", "--filter=blob:none", origin.url)

    assert await contains(str(clone.folder), origin.commit(), ours) is None


@pytest.mark.parametrize("folder", [".", "missing"])
async def test_what_is_no_repository_is_refused(folder, own_home, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(own_home.parent))
    with pytest.raises(Stop, match="is not a git repository"):
        await check_repository(folder)


async def test_without_git_the_other_way_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Stop, match="give --project"):
        await check_repository(".")
