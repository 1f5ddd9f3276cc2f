"""GitLab keeps a bare `/merge` line for itself."""

import pytest

pytestmark = pytest.mark.real_time

SHA = "a" * 40


async def test_a_bare_merge_leaves_no_note_and_sends_no_hook(gitlab, api, receiver):
    mr = gitlab.open_mr()
    gitlab.project.add_hook(receiver.url)

    answer = await api.comment(mr, f"/merge {mr.head}")

    assert answer.status_code == 202
    assert answer.json() == {
        "commands_changes": {},
        "summary": ["The `/merge` quick action requires the SHA of the head of the branch."],
    }
    assert (mr.notes, mr.state, await receiver.take()) == ([], "opened", [])


async def test_the_switch_lets_a_bare_merge_reach_the_hook(gitlab, api, receiver):
    gitlab.swallow_quick_actions = False
    mr = gitlab.open_mr()
    gitlab.project.add_hook(receiver.url)

    answer = await api.comment(mr, f"/merge {mr.head}")

    [hook] = await receiver.take()
    assert answer.status_code == 201
    assert hook.payload["object_attributes"]["note"] == f"/merge {mr.head}"


@pytest.mark.parametrize(
    ("body", "stored"),
    [
        (f"/MERGE {SHA}", None),
        (f"\r\n/merge  {SHA}\r\n", None),
        (f"LGTM\n\n/merge {SHA}", "LGTM"),
        (f"@bot\n/merge {SHA}", "@bot"),
        (f"/merge\n{SHA}", SHA),
    ],
)
async def test_these_spellings_lose_their_command(gitlab, api, body, stored):
    answer = await api.comment(gitlab.open_mr(), body)

    assert answer.json().get("body") == stored


@pytest.mark.parametrize(
    "body",
    [
        f"@bot /merge {SHA}",
        f"/merge-sha {SHA}",
        f" /merge {SHA}",
        f"/merge\t{SHA}",
        f"\\/merge {SHA}",
        f"`\n/merge {SHA}\n`",
        f"```\n/merge {SHA}\n```",
        f"> /merge {SHA}",
    ],
)
async def test_these_spellings_are_stored_whole(gitlab, api, body):
    answer = await api.comment(gitlab.open_mr(), body)

    assert (answer.status_code, answer.json()["body"]) == (201, body)


async def test_in_a_browser_it_merges_the_current_head_whatever_was_typed(gitlab):
    mr = gitlab.open_mr()
    reviewed, unreviewed = mr.head, mr.push(pipeline="success")

    mr.comment(f"/merge {reviewed}", browser=True)

    assert [merge.sha for merge in gitlab.merges] == [unreviewed]


async def test_a_stale_page_or_missing_rights_merge_nothing(gitlab, api):
    mr = gitlab.open_mr()

    stale = await api.comment(mr, "/merge", merge_request_diff_head_sha=SHA)
    unentitled = await api.comment(mr, "/merge", by="dev", merge_request_diff_head_sha=mr.head)

    assert stale.json()["summary"] == ["Branch has been updated since the merge was requested."]
    assert unentitled.json()["summary"] == ["Could not apply merge command."]
    assert mr.state == "opened"


async def test_a_line_that_a_bot_echoes_runs_with_its_rights(gitlab, api):
    mr = gitlab.open_mr()

    await api.comment(mr, "The job said:\n/close", by="pinmerge")

    assert mr.state == "closed"


async def test_an_edit_that_leaves_only_commands_deletes_the_note(gitlab):
    mr = gitlab.open_mr()

    mr.comment("Soon").edit("/merge")

    assert (mr.notes, mr.state) == ([], "opened")
