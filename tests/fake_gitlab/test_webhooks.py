"""Webhooks arrive over HTTP with GitLab's headers, and fail as GitLab's do."""

import base64
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from fake_gitlab import Delivery

pytestmark = pytest.mark.real_time

SIGNING_TOKEN = "whsec_" + base64.b64encode(bytes(range(32))).decode()


async def test_a_comment_arrives_with_the_token_and_a_valid_signature(gitlab, receiver):
    mr = gitlab.open_mr()
    gitlab.project.add_hook(receiver.url, "s3cret", SIGNING_TOKEN)

    note = mr.comment("Looks good")

    [hook] = await receiver.take()
    payload = Webhook(SIGNING_TOKEN).verify(hook.body, hook.headers)
    assert (hook.event, hook.headers["x-gitlab-token"]) == ("Note Hook", "s3cret")
    assert (payload["object_attributes"]["id"], payload["merge_request"]["iid"]) == (note.id, 1)


async def test_the_signature_matches_a_known_vector(gitlab, receiver):
    gitlab.now = lambda: datetime.fromtimestamp(1767225600, UTC)
    hook = gitlab.project.add_hook(receiver.url, signing_token=SIGNING_TOKEN)
    key = "00000000-0000-4000-8000-000000000001"

    await gitlab.webhooks.send(Delivery(hook, "Note Hook", {"object_kind": "note"}, key))

    [sent] = await receiver.take()
    assert sent.body == b'{"object_kind":"note"}'
    assert sent.headers["webhook-signature"] == "v1,lc/Z9Pp79lpRk4gI3MCz/ake6CdIjuZ4kHNDBkzEVhs="
    assert "x-gitlab-token" not in sent.headers


async def test_a_push_with_a_pipeline_sends_four_kinds_but_no_system_note(gitlab, receiver):
    mr = gitlab.open_mr()
    gitlab.project.add_hook(receiver.url)

    old, new = mr.head, mr.push(pipeline="running")

    sent = {hook.event: hook.payload for hook in await receiver.take()}
    assert sent.keys() == {"Push Hook", "Merge Request Hook", "Pipeline Hook", "Job Hook"}
    assert (sent["Push Hook"]["before"], sent["Push Hook"]["after"]) == (old, new)
    assert sent["Merge Request Hook"]["object_attributes"]["oldrev"] == old
    assert sent["Pipeline Hook"]["object_attributes"]["sha"] == new
    assert sent["Job Hook"]["commit"]["id"] == mr.pipeline.id


async def test_a_moved_target_and_a_branch_pipeline_name_no_merge_request(gitlab, receiver):
    mr = gitlab.open_mr(pipeline=None)
    gitlab.project.add_hook(receiver.url).events.remove("job_events")

    gitlab.project.commit("main")
    mr.add_pipeline(kind="branch")

    sent = {hook.event: hook.payload for hook in await receiver.take()}
    assert sent.keys() == {"Push Hook", "Pipeline Hook"}
    assert sent["Pipeline Hook"]["merge_request"] is None


async def test_an_edit_is_credited_to_the_author_not_the_editor(gitlab, receiver):
    note = gitlab.open_mr().comment("Mine", by="dev")
    gitlab.project.add_hook(receiver.url)

    note.edit("Not mine", by="alice")

    [hook] = await receiver.take()
    assert hook.payload["object_attributes"]["action"] == "update"
    assert hook.payload["user"]["username"] == "dev"


async def test_an_internal_note_needs_its_own_subscription(gitlab, receiver):
    mr, hook = gitlab.open_mr(), gitlab.project.add_hook(receiver.url)
    mr.comment("Unheard", internal=True)

    hook.events.add("confidential_note_events")
    mr.comment("Heard", internal=True)

    assert [sent.event for sent in await receiver.take()] == ["Confidential Note Hook"]


async def test_deliveries_can_be_lost_or_doubled(gitlab, receiver):
    mr = gitlab.open_mr()
    gitlab.project.add_hook(receiver.url)

    gitlab.hook_delays = lambda delivery: []
    mr.comment("Lost")
    gitlab.hook_delays = lambda delivery: [0, 0.01]
    mr.comment("Doubled")

    first, second = await receiver.take()
    assert first.body == second.body
    assert first.headers["idempotency-key"] == second.headers["idempotency-key"]
    assert first.headers["x-gitlab-webhook-uuid"] != second.headers["x-gitlab-webhook-uuid"]


async def test_a_failed_delivery_is_logged_and_sent_again_only_on_request(gitlab, api, receiver):
    mr, hook = gitlab.open_mr(), gitlab.project.add_hook(receiver.url, "s3cret")
    receiver.status = 500
    mr.comment("Hello")
    [first] = await receiver.take()

    log = await api("GET", f"hooks/{hook.id}/events", status="server_failure", per_page=100)
    [entry] = log.json()
    await api("POST", f"hooks/{hook.id}/events/{entry['id']}/resend")

    [second] = await receiver.take()
    assert (entry["response_status"], log.headers["x-per-page"]) == ("500", "20")
    assert "s3cret" not in log.text
    assert second.headers["webhook-id"] == first.headers["webhook-id"]


async def test_four_failures_pause_a_hook_until_a_test_succeeds(gitlab, api, receiver):
    gitlab.auto_disable_hooks = True
    mr, hook = gitlab.open_mr(), gitlab.project.add_hook(receiver.url)
    receiver.status = 500
    for n in range(5):
        mr.comment(f"Note {n}")
        await gitlab.delivered()
    assert (len(hook.attempts), hook.alert_status) == (4, "temporarily_disabled")

    receiver.status = 200
    await api("POST", f"hooks/{hook.id}/test/push_events")

    assert (await api("GET", f"hooks/{hook.id}")).json()["alert_status"] == "executable"


async def test_a_test_delivery_replays_the_newest_note_as_the_tester(gitlab, api, receiver):
    note = gitlab.open_mr().comment("Old news", by="reporter")
    hook = gitlab.project.add_hook(receiver.url)

    await api("POST", f"hooks/{hook.id}/test/note_events")

    [sent] = await receiver.take()
    assert sent.payload["object_attributes"]["id"] == note.id
    assert sent.payload["user"]["username"] == "alice"


async def test_local_addresses_can_be_blocked_on_saving_and_on_sending(gitlab, api, receiver):
    mr, hook = gitlab.open_mr(), gitlab.project.add_hook(receiver.url)
    gitlab.allow_local_hooks = False

    saved = await api("POST", "hooks", url=receiver.url)
    mr.comment("Blocked")

    assert (saved.status_code, saved.json()) == (422, {"error": "Invalid url given"})
    assert await receiver.take() == []
    [entry] = (await api("GET", f"hooks/{hook.id}/events")).json()
    assert entry["response_status"] == "internal error"
