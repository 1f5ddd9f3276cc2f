"""`wait mergeable`. Each merge status is tested beside the gate, in tests/bot/gate."""

import pytest

from tests.harness import after


async def test_it_blocks_through_the_check_and_writes_nothing(gitlab, caller, either_check_order):
    mr, gitlab.check_seconds = gitlab.open_mr(), 3
    mr.uncheck()
    verdict = await caller.wait("mergeable", target=mr.reference)
    assert (verdict["result"], verdict["sha"]) == ("ok", mr.head)
    assert 3 <= verdict["elapsed"] < 3.5
    assert {request.method for request in gitlab.requests} == {"GET"}


async def test_ci_that_gitlab_does_not_require_is_not_looked_at(gitlab, caller):
    verdict = await caller.wait("mergeable", target=gitlab.open_mr("failed").url)
    assert (verdict["result"], len(gitlab.requests)) == ("ok", 1)


@pytest.mark.parametrize(
    ("status", "result", "reason"),
    [
        ("success", "ok", None),
        ("failed", "failed", "pipeline_failed"),
        ("manual", "blocked", "pipeline_manual"),
        ("skipped", "blocked", "pipeline_skipped"),
        ("running", "timeout", "pipeline_running"),
    ],
)
async def test_required_ci_is_judged_from_the_pipeline_that_gitlab_counts(
    gitlab, caller, status, result, reason
):
    gitlab.project.only_allow_merge_if_pipeline_succeeds = True
    mr = gitlab.open_mr("running")
    after(1, mr.pipeline.set_status, status)
    mr.add_pipeline("failed", "branch")
    verdict = await caller.wait("mergeable", target=mr.url, timeout=2)
    assert (verdict["result"], verdict.get("reason")) == (result, reason)


async def test_required_ci_that_never_starts_is_blocked(gitlab, caller):
    gitlab.project.only_allow_merge_if_pipeline_succeeds = True
    verdict = await caller.wait("mergeable", target=gitlab.open_mr(None).url)
    assert (verdict["result"], verdict["reason"]) == ("blocked", "no_pipeline")


@pytest.mark.parametrize(("pinned", "result"), [(True, "head_moved"), (False, "ok")])
async def test_a_push_matters_only_with_a_sha(gitlab, caller, pinned, result):
    mr = gitlab.open_mr(draft=True)
    after(1, mr.push)
    after(2, mr.set_draft, False)
    sha = mr.head if pinned else None
    verdict = await caller.wait("mergeable", target=mr.url, sha=sha, wait_for_people=True)
    assert (verdict["result"], verdict["head" if pinned else "sha"]) == (result, mr.head)


@pytest.mark.parametrize(("end", "result"), [("merge", "ok"), ("close", "closed")])
async def test_the_state_comes_before_the_status(gitlab, caller, either_check_order, end, result):
    gitlab.project.approvals_required = 1
    mr = gitlab.open_mr()
    getattr(mr, end)()
    verdict = await caller.wait("mergeable", target=mr.url)
    assert verdict["result"] == result
