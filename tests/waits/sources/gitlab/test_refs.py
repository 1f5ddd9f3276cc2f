"""Naming a merge request. Nothing here makes a call."""

import subprocess

import pytest

from waits.core.verdict import Stop
from waits.sources.gitlab.account import Account
from waits.sources.gitlab.refs import Ref, locate, locate_mr

URL = "https://gitlab.test"
PAGE = f"{URL}/shop/sub/api/-/merge_requests/12"
MR = Ref("shop/sub/api", "merge_requests", 12)


def find(text, project=None, url=URL, **environ):
    return locate_mr(text, project, Account(url, "token"), environ)


def reason(text, **options):
    with pytest.raises(Stop) as stop:
        find(text, **options)
    assert stop.value.verdict.result == "invalid"
    return stop.value.verdict.reason


@pytest.mark.parametrize(
    "text",
    [
        PAGE,
        f"{PAGE}/",
        f"{PAGE}/diffs",
        f"{PAGE}/diffs?commit_id=4f2a9c1&from=/-/x",
        f"{PAGE}#note_5",
        f"{PAGE}.diff",
        PAGE.replace("/-/", "/"),
        PAGE.removeprefix("https://"),
        PAGE.replace("gitlab.test/shop", "GitLab.test:443/Shop"),
        "shop/sub/api!12",
        r"shop/sub/api\!12",
        "shop%2Fsub%2Fapi!12",
    ],
)
def test_spellings_that_name_their_own_project(text):
    assert find(text, project="other/project", CI_PROJECT_ID="7") == MR


def test_a_project_may_be_named_like_a_page():
    assert find(f"{URL}/data/jobs/2024/-/merge_requests/12").project == "data/jobs/2024"


@pytest.mark.parametrize("project", ["shop/sub/api", "/shop/sub/api/", f"{URL}/shop/sub/api.git"])
@pytest.mark.parametrize("text", ["12", "!12"])
def test_a_number_takes_the_project_from_the_flag_first(text, project):
    assert find(text, project, CI_PROJECT_ID="7") == MR


def test_a_number_takes_the_project_from_ci():
    assert find("12", CI_PROJECT_ID="7").project == "7"


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("git@gitlab.test:shop/sub/api.git", URL),
        ("ssh://git@ssh.gitlab.test:2222/shop/sub/api.git", URL),
        ("https://me:password@gitlab.test/shop/sub/api", URL),
        ("https://gitlab.test/git/shop/sub/api.git/", f"{URL}/git"),
        ("git@gitlab.test:shop/sub/api.git", f"{URL}/git"),
    ],
)
def test_a_number_takes_the_project_from_the_git_remote(remote, url):
    subprocess.run(["git", "init", "--quiet", "--template="], check=True)
    subprocess.run(["git", "remote", "add", "origin", remote], check=True)
    assert find("12", url=url) == MR


def test_a_path_prefix_is_no_part_of_the_project():
    assert find(PAGE.replace(URL, f"{URL}/git"), url=f"{URL}/git") == MR
    assert reason(PAGE, url=f"{URL}/git") == "other_host"


@pytest.mark.parametrize(
    "host", ["other.test", "gitlab.test:8443", "gitlab.test.other.test", "gitlab.test@other.test"]
)
def test_a_url_on_another_host_is_invalid(host):
    assert reason(PAGE.replace("gitlab.test", host)) == "other_host"


@pytest.mark.parametrize(
    "text",
    [
        "12",
        "api!12",
        "shop/api",
        "shop/api#12",
        "shop/../api!12",
        f"{PAGE}x",
        f"{URL}/shop/api/-/issues/12",
        f"{URL}/shop/api/-/pipelines/12",
    ],
)
def test_what_names_no_merge_request_is_invalid(text):
    assert reason(text) == "bad_arguments"


@pytest.mark.parametrize("kind", ["pipelines", "jobs"])
def test_pipelines_and_jobs_go_by_url(kind):
    ref = locate(f"{URL}/shop/api/-/{kind}/5/failures", None, Account(URL, "token"), {})
    assert ref == Ref("shop/api", kind, 5)
