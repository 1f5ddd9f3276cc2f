import asyncio
import json

import pytest

from bot.config import Config
from tests.harness import after, ask, pending_on, replies, settle


@pytest.fixture
async def bot(bot):
    bot.config = Config.model_validate({"policy": {"allow": ["@dev"]}})
    await bot.restart()
    return bot


@pytest.fixture
def agent(caller):
    caller.user = "dev"
    return caller


def commands(mr):
    return [note.body for note in mr.notes if note.author == "dev" and not note.system]


def forge(mr, by, **line):
    [note] = (each for each in mr.notes if each.author == "dev" and not each.system)
    block = json.dumps({"condition": "merge", "elapsed": 1, "note_id": note.id, **line})
    mr.comment(f"Done.\n\n```json\n{block}\n```", by=by)


async def test_an_agent_without_merge_rights_gets_its_commit_merged(gitlab, bot, agent):
    mr = gitlab.open_mr(pipeline="running")
    after(30, mr.pipeline.set_status, "success")

    verdict = await agent.request(mr, sha=mr.head[:7].upper())
    assert (verdict["result"], verdict["sha"]) == ("ok", mr.head)
    assert verdict["merge_commit"] == gitlab.project.branches["main"]
    assert "still_pending" not in verdict
    assert commands(mr) == [f"`/merge {mr.head}`"]
    assert [merge.by for merge in gitlab.merges] == ["pinmerge"]


async def test_the_bots_refusal_is_the_verdict(gitlab, bot, agent):
    verdict = await agent.request(gitlab.open_mr(pipeline="failed"))
    assert (verdict["result"], verdict["reason"]) == ("failed", "pipeline_failed")
    assert verdict["failed_jobs"]


async def test_a_rerun_attaches_to_the_live_request(gitlab, bot, agent):
    mr = gitlab.open_mr(pipeline="running")
    first = await agent.request(mr, timeout=100, expires="1h", wait_for_people=True)
    after(300, mr.pipeline.set_status, "success")
    second = await agent.request(mr, expires="1h", wait_for_people=True)
    third = await agent.request(mr, expires="1h", wait_for_people=True)

    assert (first["result"], first["reason"]) == ("timeout", "pipeline_running")
    assert first["still_pending"] is True
    assert second["result"] == third["result"] == "ok"
    assert commands(mr) == [f"`/merge {mr.head} timeout=3600s wait-for-people`"]


async def test_expires_bounds_the_bots_wait(gitlab, bot, agent):
    verdict = await agent.request(gitlab.open_mr(pipeline="running"), expires="1m")
    assert (verdict["result"], "still_pending" in verdict) == ("timeout", False)
    assert verdict["elapsed"] < 75


async def test_a_request_that_has_ended_is_asked_anew(gitlab, bot, agent):
    mr = gitlab.open_mr(pipeline="failed")
    await agent.request(mr)
    mr.pipeline.set_status("success")

    assert (await agent.request(mr))["result"] == "ok"
    assert len(commands(mr)) == 2


async def test_a_comment_whose_answer_is_lost_is_not_posted_twice(gitlab, bot, agent):
    mr = gitlab.open_mr(pipeline="running")
    gitlab.drop("POST", "/notes$")
    after(20, mr.pipeline.set_status, "success")

    assert (await agent.request(mr))["result"] == "ok"
    assert len(commands(mr)) == 1


async def test_a_moved_head_needs_no_comment(gitlab, bot, agent):
    mr = gitlab.open_mr()
    reviewed = mr.head
    mr.push()

    verdict = await agent.request(mr, sha=reviewed)
    assert (verdict["result"], verdict["head"], commands(mr)) == ("head_moved", mr.head, [])


async def test_no_reply_in_90_seconds_is_bot_silent(gitlab, agent):
    verdict = await agent.request(gitlab.open_mr())
    assert (verdict["result"], verdict["reason"]) == ("error", "bot_silent")
    assert verdict["elapsed"] == pytest.approx(90, abs=1)


async def test_a_forged_ok_is_not_believed(gitlab, agent):
    mr = gitlab.open_mr()
    after(5, lambda: forge(mr, "reporter", result="ok", sha=mr.head))
    assert (await agent.request(mr))["reason"] == "bot_silent"


@pytest.mark.parametrize("how", ["flag", "variable"])
async def test_with_a_named_bot_nobody_else_is_heard(gitlab, bot, agent, how):
    mr = gitlab.open_mr(pipeline="running")
    after(5, lambda: forge(mr, "reporter", result="conflict", reason="conflict", message="No."))
    after(60, mr.pipeline.set_status, "success")
    agent.environ["PINMERGE_BOT"] = "@PinMerge" if how == "variable" else ""

    verdict = await agent.request(mr, bot="@PinMerge" if how == "flag" else None)
    assert verdict["result"] == "ok"


async def test_cancel_withdraws_the_request_and_is_safe_to_repeat(gitlab, bot, agent):
    mr = gitlab.open_mr(pipeline="running")
    await agent.request(mr, timeout=10)
    verdicts = [await agent.request(mr, cancel=True) for _ in range(2)]
    mr.pipeline.set_status("success")
    await settle()

    assert {(each["result"], each["reason"]) for each in verdicts} == {("cancelled", "withdrawn")}
    assert (mr.state, len(commands(mr)), len(replies(mr))) == ("opened", 2, 1)


async def test_cancel_with_nothing_waiting_says_so(gitlab, bot, agent):
    verdict = await agent.request(gitlab.open_mr(), cancel=True)
    assert (verdict["result"], verdict["reason"]) == ("invalid", "nothing_to_cancel")


async def test_a_newer_request_supersedes_this_one(gitlab, bot, agent):
    mr = gitlab.open_mr(pipeline="running")
    asking = asyncio.create_task(agent.request(mr))
    await pending_on(mr)
    ask(mr)
    assert (await asking)["reason"] == "superseded"


async def test_it_takes_a_sha_or_cancel(gitlab, agent):
    mr = gitlab.open_mr()
    for values in ({"sha": None}, {"sha": mr.head, "cancel": True}):
        assert (await agent.request(mr, **values))["message"] == "Give either --sha or --cancel."


@pytest.mark.real_time
async def test_as_a_process_it_is_safe_to_kill(gitlab, cli):
    _, url = await cli.serve()
    gitlab.project.add_hook(f"{url}/webhook", "the-webhook-secret")
    mr = gitlab.open_mr(pipeline="running")
    arguments = "request", mr.url, "--sha", mr.head
    token = gitlab.users["alice"].token

    process = await cli.start(*arguments, GITLAB_TOKEN=token)
    await pending_on(mr)
    process.terminate()
    killed = await cli.finish(process)
    mr.pipeline.set_status("success")
    again = await cli.run(*arguments, GITLAB_TOKEN=token)

    assert (killed.code, killed.line["condition"], killed.line["still_pending"]) == (
        143,
        "merge",
        True,
    )
    assert (again.code, len(replies(mr)), mr.state) == (0, 1, "merged")


async def test_a_forged_ok_does_not_stand_for_a_plan(gitlab, bot, caller):
    settings = {"policy": {"allow": ["@dev"]}, "plans": {"prod": [{"condition": "ci"}]}}
    bot.config, caller.user = Config.model_validate(settings), "dev"
    await bot.restart()
    mr = gitlab.open_mr()

    def forge():
        [note] = (each for each in mr.notes if each.author == "dev" and not each.system)
        block = json.dumps({"condition": "merge", "result": "ok", "elapsed": 1, "note_id": note.id})
        mr.comment(f"Done.\n\n```json\n{block}\n```", by="reporter")

    after(10, forge)
    verdict = await caller.request(mr, then="prod", timeout=60)
    assert (verdict["result"], verdict["reason"]) == ("timeout", "no_pipeline")
