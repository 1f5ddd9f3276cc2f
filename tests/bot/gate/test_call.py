"""The merge call, and what is made of its answer."""

import asyncio

import httpx
import pytest
from pytest import approx

from fake_gitlab.api import entities
from tests.harness import after, merge_calls
from waits.core.verdict import cancelled

CALL = "/merge$"
OK = ("ok", None)
UNKNOWN = ("error", "merge_outcome_unknown")
INTERRUPTED = cancelled("interrupted", "Stopped.")


def said(verdict):
    return verdict["result"], verdict.get("reason")


async def test_green_ci_ahead_of_the_check_and_a_stray_405(gitlab, caller, either_check_order):
    mr, gitlab.check_seconds = gitlab.open_mr(), 2
    mr.uncheck()
    gitlab.fail("PUT", CALL, 405)
    assert (said(await caller.merge(mr)), mr.state) == (OK, "merged")
    assert [call.status for call in merge_calls(gitlab)] == [405, 200]
    assert merge_calls(gitlab)[0].time >= 2


@pytest.mark.parametrize(
    ("meanwhile", "expected", "state"),
    [
        (lambda mr: mr.merge(), OK, "merged"),
        (lambda mr: mr.set_conflict(True), ("conflict", "conflict"), "opened"),
        (lambda mr: mr.set_draft(True), ("blocked", "draft_status"), "opened"),
        (lambda mr: mr.close(), ("closed", "closed"), "closed"),
    ],
    ids=["merged", "conflict", "draft", "closed"],
)
async def test_refusals_are_told_apart_by_reading_the_mr(
    gitlab, caller, either_check_order, meanwhile, expected, state
):
    mr = gitlab.open_mr()
    gitlab.before("PUT", CALL, lambda: meanwhile(mr))
    assert (said(await caller.merge(mr)), mr.state) == (expected, state)
    assert len(merge_calls(gitlab)) == 1


@pytest.mark.parametrize(
    ("meanwhile", "reason"),
    [
        (lambda gitlab: gitlab.project.set_role("pinmerge", "reporter"), "no_merge_rights"),
        (lambda gitlab: setattr(gitlab.users["pinmerge"], "revoked", True), "bad_token"),
        (lambda gitlab: setattr(gitlab.users["pinmerge"], "scopes", ["read_api"]), "forbidden"),
    ],
)
async def test_the_ways_of_being_denied_are_told_apart(gitlab, caller, meanwhile, reason):
    mr = gitlab.open_mr()
    gitlab.before("PUT", CALL, lambda: meanwhile(gitlab))
    assert (said(await caller.merge(mr)), mr.state) == (("denied", reason), "opened")
    assert len(merge_calls(gitlab)) == 1


async def test_a_refusal_that_repeats_fails_with_gitlabs_words(gitlab, caller, either_check_order):
    mr = gitlab.open_mr()
    mr.fail_merges(99, "The pre-receive hook\nsaid no.")
    verdict = await caller.merge(mr)
    assert (said(verdict), mr.state) == (("failed", "merge_refused"), "opened")
    assert verdict["merge_error"] == mr.merge_error
    assert "hook said no" in verdict["message"]
    assert len(merge_calls(gitlab)) == 5


async def test_a_refusal_that_passes_is_overcome(gitlab, caller):
    mr = gitlab.open_mr()
    mr.fail_merges(4)
    assert (said(await caller.merge(mr)), mr.state) == (OK, "merged")


async def test_200_with_the_mr_still_open_is_a_refusal(gitlab, caller):
    mr = gitlab.open_mr()
    gitlab.fail("PUT", CALL, 200, times=None, body=entities.merge_request(mr, "pinmerge"))
    assert (said(await caller.merge(mr)), mr.state) == (("failed", "merge_refused"), "opened")
    assert len(merge_calls(gitlab)) == 5


@pytest.mark.parametrize("answer", ["200 and open", "200 and no JSON", "504"])
async def test_a_merge_that_lands_just_after_its_answer_is_ok(gitlab, caller, answer):
    mr = gitlab.open_mr()
    body = entities.merge_request(mr, "pinmerge") if answer == "200 and open" else "<html>"
    gitlab.fail("PUT", CALL, int(answer[:3]), body=body)
    after(1, mr.merge)
    assert said(await caller.merge(mr, timeout=0.5)) == OK
    assert len(merge_calls(gitlab)) == 1


async def test_a_lost_reply_to_a_successful_merge_is_ok(gitlab, caller, either_check_order):
    mr = gitlab.open_mr()
    gitlab.drop("PUT", CALL)
    verdict = await caller.merge(mr)
    assert (verdict["result"], verdict["merge_commit"]) == ("ok", mr.merge_commit_sha)
    assert (len(merge_calls(gitlab)), len(gitlab.merges)) == (1, 1)


async def test_a_call_lost_on_its_way_is_sent_again(gitlab, caller):
    mr = gitlab.open_mr()
    gitlab.drop("PUT", CALL, after_effect=False)
    assert (said(await caller.merge(mr)), mr.state) == (OK, "merged")


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_on_the_call_is_honoured(gitlab, caller, status):
    mr = gitlab.open_mr()
    gitlab.fail("PUT", CALL, status, headers={"Retry-After": "20"})
    assert (said(await caller.merge(mr)), mr.state) == (OK, "merged")
    assert [call.time for call in merge_calls(gitlab)] == approx([0, 20])


@pytest.mark.parametrize("status", [405, 429, 500])
async def test_every_new_call_follows_a_whole_new_reading(gitlab, caller, status):
    mr = gitlab.open_mr()
    gitlab.fail("PUT", CALL, status)
    gitlab.after("PUT", CALL, lambda: mr.add_pipeline("failed"))
    assert (said(await caller.merge(mr)), mr.state) == (("failed", "pipeline_failed"), "opened")
    assert len(merge_calls(gitlab)) == 1


async def test_a_call_that_keeps_failing_is_paced_until_the_deadline(gitlab, caller):
    mr = gitlab.open_mr()
    gitlab.fail("PUT", CALL, 500, times=None)
    assert ((await caller.merge(mr, timeout=120))["result"], mr.state) == ("timeout", "opened")
    assert len(merge_calls(gitlab)) < 40


@pytest.mark.parametrize("end", ["deadline", "cancel"])
@pytest.mark.parametrize("reply", ["arrives", "is lost"])
async def test_a_call_already_sent_is_seen_through(gitlab, caller, end, reply):
    mr = gitlab.open_mr()
    gitlab.before("PUT", CALL, lambda: asyncio.sleep(20))
    if reply == "is lost":
        gitlab.drop("PUT", CALL)
    if end == "cancel":
        after(1, lambda: caller.current.stop(INTERRUPTED))
    verdict = await caller.merge(mr, timeout=1 if end == "deadline" else 600)
    assert (said(verdict), verdict["elapsed"], mr.state) == (OK, 20, "merged")


async def test_a_locked_mr_is_followed_past_the_deadline(gitlab, caller, either_check_order):
    mr = gitlab.open_mr()
    gitlab.fail("PUT", CALL, 504)
    gitlab.after("PUT", CALL, mr.lock)
    after(15, mr.merge)
    assert said(await caller.merge(mr, timeout=1)) == OK


@pytest.mark.parametrize("trouble", ["no answer", "outage", "stuck"])
async def test_what_stays_unclear_for_30_seconds_more_is_said_to_be(gitlab, caller, trouble):
    mr = gitlab.open_mr()
    match trouble:
        case "no answer":
            gitlab.before("PUT", CALL, lambda: asyncio.sleep(3600))
        case "outage":
            gitlab.drop("PUT", CALL)
            gitlab.after("PUT", CALL, lambda: gitlab.fail("GET", "", 502, times=None))
        case "stuck":
            gitlab.fail("PUT", CALL, 504)
            gitlab.after("PUT", CALL, mr.lock)
    verdict = await caller.merge(mr, timeout=1)
    assert (said(verdict), verdict["elapsed"], verdict["sha"]) == (UNKNOWN, 31, mr.head)


async def test_a_call_that_never_left_leaves_no_doubt(gitlab, caller, monkeypatch):
    mr, transport = gitlab.open_mr(), gitlab.transport()

    async def refuse_to_connect(request):
        if request.method == "PUT":
            raise httpx.ConnectError("refused")
        return await transport.handle_async_request(request)

    monkeypatch.setattr(gitlab, "transport", lambda: httpx.MockTransport(refuse_to_connect))
    verdict = await caller.merge(mr, timeout=1)
    assert (said(verdict), verdict["elapsed"]) == (("timeout", "unreachable"), 1)


async def test_a_cancel_during_the_last_reading_sends_no_call(gitlab, caller):
    mr = gitlab.open_mr()
    gitlab.after("GET", "/pipelines$", lambda: caller.current.stop(INTERRUPTED))
    assert said(await caller.merge(mr)) == ("cancelled", "interrupted")
    assert (merge_calls(gitlab), caller.states) == ([], [])
