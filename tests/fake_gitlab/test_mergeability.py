"""What a merge request reads as, and how that can mislead."""

import pytest

pytestmark = pytest.mark.real_time


@pytest.fixture
def ci_required(gitlab):
    gitlab.project.only_allow_merge_if_pipeline_succeeds = True


async def checked(gitlab, mr):
    await gitlab.until(lambda: mr.check.status in ("can_be_merged", "cannot_be_merged"))


async def test_between_a_push_and_its_refresh_there_is_a_false_conflict(gitlab, api):
    mr = gitlab.open_mr()
    reviewed, tip = mr.head, mr.push(refresh=False)

    read = await api.read(mr)
    branch = await api("GET", f"repository/branches/{mr.source_branch}")
    assert (read["sha"], branch.json()["commit"]["id"]) == (reviewed, tip)
    assert (read["detailed_merge_status"], read["has_conflicts"]) == ("conflict", False)
    assert (await api.merge(mr, sha=reviewed)).status_code == 405
    assert (await api.merge(mr, sha=tip)).json()["message"].endswith(reviewed)

    mr.refresh()

    refused = await api.merge(mr, sha=reviewed)
    assert refused.status_code == 409
    assert refused.json() == {"message": f"SHA does not match HEAD of source branch: {tip}"}


@pytest.mark.parametrize(
    ("order", "first", "second"),
    [("current", "draft_status", "need_rebase"), ("older", "not_approved", "conflict")],
)
async def test_the_order_decides_which_blocker_is_named(gitlab, api, order, first, second):
    gitlab.check_order = order
    gitlab.project.approvals_required, gitlab.project.merge_method = 1, "ff"
    mr = gitlab.open_mr(draft=True)
    gitlab.project.commit("main")
    mr.set_conflict(True)
    assert await api.status(mr) == first

    mr.approve()
    mr.set_draft(False)

    assert await api.status(mr) == second


async def test_unchecked_clears_only_after_a_developers_read_and_silently(gitlab, api, receiver):
    mr = gitlab.open_mr(draft=True)
    gitlab.project.add_hook(receiver.url)
    mr.uncheck()

    assert [await api.status(mr, by="reporter") for _ in range(3)] == ["unchecked"] * 3
    assert await api.status(mr, by="dev") == "unchecked"
    await checked(gitlab, mr)

    assert await api.status(mr, by="reporter") == "draft_status"
    assert await receiver.take() == []


async def test_older_releases_answer_the_first_read_with_checking(gitlab, api):
    gitlab.check_order = "older"
    mr = gitlab.open_mr()
    mr.uncheck()

    assert await api.status(mr) == "checking"


async def test_with_a_stuck_queue_only_the_merge_call_clears_unchecked(gitlab, api):
    gitlab.check_seconds = None
    mr = gitlab.open_mr()
    mr.uncheck()

    assert [await api.status(mr) for _ in range(3)] == ["unchecked"] * 3
    assert (await api.merge(mr)).json()["state"] == "merged"


async def test_a_check_that_ends_after_the_merge_finds_no_conflict(gitlab, api):
    mr = gitlab.open_mr()
    await api.merge(mr, should_remove_source_branch=True)

    mr.check.run()

    assert (await api.read(mr))["has_conflicts"] is False


async def test_each_merge_unchecks_its_siblings(gitlab, api):
    first, sibling, elsewhere = gitlab.open_mr(), gitlab.open_mr(), gitlab.open_mr(target="stable")

    await api.merge(first)

    assert (await api.status(sibling), await api.status(elsewhere)) == ("unchecked", "mergeable")


async def test_a_fixed_conflict_still_reads_conflict_until_it_is_rechecked(gitlab, api):
    mr = gitlab.open_mr(conflict=True)
    assert (await api.read(mr))["has_conflicts"] is True

    mr.conflict = False
    mr.push()

    read = await api.read(mr)
    assert (read["detailed_merge_status"], read["has_conflicts"]) == ("conflict", False)
    await checked(gitlab, mr)
    assert await api.status(mr) == "mergeable"


async def test_after_a_push_the_old_green_pipeline_stays_linked(gitlab, api, ci_required):
    mr = gitlab.open_mr(pipeline="success")
    old_head, _ = mr.head, mr.push()
    mr.check.run()

    read = await api.read(mr)

    assert (read["head_pipeline"]["sha"], read["head_pipeline"]["status"]) == (old_head, "success")
    assert read["detailed_merge_status"] == "ci_must_pass"


@pytest.mark.parametrize(
    ("pipeline", "status"),
    [
        (None, "ci_must_pass"),
        ("manual", "ci_still_running"),
        ("skipped", "ci_must_pass"),
        ("success", "mergeable"),
    ],
)
async def test_a_required_pipeline_decides_the_status(gitlab, api, ci_required, pipeline, status):
    assert await api.status(gitlab.open_mr(pipeline)) == status


async def test_a_retry_revives_a_failed_pipeline_under_the_same_id(gitlab, api, ci_required):
    mr = gitlab.open_mr(pipeline="failed")
    failed = await api.read(mr)

    mr.pipeline.set_status("running")

    retried = await api.read(mr)
    assert retried["head_pipeline"]["id"] == failed["head_pipeline"]["id"]
    assert failed["detailed_merge_status"] == "ci_must_pass"
    assert retried["detailed_merge_status"] == "ci_still_running"


async def test_a_merged_results_pipeline_names_the_head_only_as_a_parent(gitlab, api, ci_required):
    mr = gitlab.open_mr(pipeline=None)
    mr.add_pipeline("success", kind="merged_results")

    read = await api.read(mr)
    commit = await api("GET", f"repository/commits/{read['head_pipeline']['sha']}")

    assert read["head_pipeline"]["ref"] == "refs/merge-requests/1/merge"
    assert commit.json()["parent_ids"] == [mr.target_tip, mr.head]
    assert read["detailed_merge_status"] == "mergeable"


async def test_a_red_pipeline_that_is_not_required_blocks_nothing(gitlab, api):
    mr = gitlab.open_mr(pipeline="failed")

    assert await api.status(mr) == "mergeable"
    assert (await api.merge(mr)).status_code == 200


async def test_a_list_keeps_showing_the_status_from_before_ci_ended(gitlab, api, ci_required):
    mr = gitlab.open_mr(pipeline="running")
    await api("GET", "merge_requests")

    mr.pipeline.set_status("success")

    [listed] = (await api("GET", "merge_requests")).json()
    assert listed["detailed_merge_status"] == "ci_still_running"
    assert await api.status(mr) == "mergeable"


async def test_a_status_from_a_future_release_blocks_the_merge(gitlab, api):
    mr = gitlab.open_mr()
    mr.forced_status = "moon_phase"

    assert await api.status(mr) == "moon_phase"
    assert (await api.merge(mr)).status_code == 405
