"""python-gitlab, which was written against the real thing, gets what it expects."""

from asyncio import to_thread

import pytest
from gitlab import GitlabError

pytestmark = pytest.mark.real_time


async def refusal(call, *args, **kwargs) -> int:
    with pytest.raises(GitlabError) as raised:
        await to_thread(call, *args, **kwargs)
    return raised.value.response_code


async def test_a_token_tells_its_user_and_scopes(gitlab, sign_in):
    client = sign_in("pinmerge")

    await to_thread(client.auth)
    token = await to_thread(client.personal_access_tokens.get, "self")

    assert (client.user.username, token.scopes) == ("pinmerge", ["api"])
    assert await to_thread(client.version) == (gitlab.version, "fake")


async def test_a_project_is_found_by_path_or_id_and_hidden_from_outsiders(gitlab, sign_in):
    by_path = await to_thread(sign_in("dev").projects.get, "shop/api")
    by_id = await to_thread(sign_in("dev").projects.get, by_path.id)

    assert by_id.path_with_namespace == "shop/api"
    assert by_id.permissions["project_access"] == {"access_level": 30}
    assert await refusal(sign_in("outsider").projects.get, "shop/api") == 404
    assert await to_thread(sign_in("outsider").projects.list) == []


async def test_a_merge_request_is_opened_approved_and_merged(gitlab, project):
    gitlab.project.add_branch("feature/basket")
    head = gitlab.project.commit("feature/basket")
    wanted = {"source_branch": "feature/basket", "target_branch": "main", "title": "Add a basket"}

    mr = await to_thread(project.mergerequests.create, wanted)
    assert await refusal(project.mergerequests.create, wanted) == 409
    assert await refusal(mr.approve, sha="0" * 40) == 409
    await to_thread(mr.approve, sha=head)
    approvals = await to_thread(mr.approvals.get)
    await to_thread(mr.merge, sha=head)

    assert [entry["user"]["username"] for entry in approvals.approved_by] == ["alice"]
    assert (mr.state, mr.merge_user["username"]) == ("merged", "alice")
    main = await to_thread(project.branches.get, "main")
    assert (main.commit["id"], main.commit["parent_ids"][1]) == (mr.merge_commit_sha, head)


async def test_approved_is_true_with_no_rule_and_no_approval(gitlab, project):
    mr = project.mergerequests.get(gitlab.open_mr().iid, lazy=True)

    approvals = await to_thread(mr.approvals.get)

    assert (approvals.approved, approvals.approved_by) == (True, [])


async def test_a_push_adds_a_version_a_commit_and_a_system_note(gitlab, project):
    staged = gitlab.open_mr()
    first, second = staged.head, staged.push()
    mr = await to_thread(project.mergerequests.get, 1)

    versions = await to_thread(mr.diffs.list)
    commits = await to_thread(lambda: list(mr.commits()))
    [note] = await to_thread(mr.notes.list)

    assert [version.head_commit_sha for version in versions] == [second, first]
    assert [commit.id for commit in commits] == [second, first]
    assert note.system and note.body.startswith("added 1 commit")


async def test_a_closed_merge_request_leaves_the_open_list(gitlab, project):
    gitlab.open_mr()
    gitlab.open_mr()

    await to_thread(project.mergerequests.update, 1, {"state_event": "close"})

    assert [mr.iid for mr in await to_thread(project.mergerequests.list, state="opened")] == [2]


async def test_a_note_is_written_edited_and_deleted(gitlab, project, sign_in):
    staged = gitlab.open_mr()
    mr = project.mergerequests.get(1, lazy=True)
    as_dev = sign_in("dev").projects.get("shop/api", lazy=True).mergerequests.get(1, lazy=True)

    note = await to_thread(mr.notes.create, {"body": "Waiting"})
    await to_thread(mr.notes.update, note.id, {"body": "Merged"})
    assert await refusal(as_dev.notes.update, note.id, {"body": "Mine now"}) == 403
    [discussion] = await to_thread(mr.discussions.list)
    assert [note["body"] for note in discussion.attributes["notes"]] == ["Merged"]

    await to_thread(note.delete)
    assert staged.notes == []


async def test_only_members_all_knows_an_inherited_role(gitlab, project):
    gitlab.project.set_role("dev", "owner", inherited=True)
    dev, outsider = gitlab.users["dev"].id, gitlab.users["outsider"].id

    assert (await to_thread(project.members_all.get, dev)).access_level == 50
    assert await refusal(project.members.get, dev) == 404
    assert await refusal(project.members_all.get, outsider) == 404


async def test_a_wildcard_rule_protects_a_branch_but_is_not_found_by_its_name(gitlab, project):
    gitlab.project.add_branch("release/1")
    gitlab.project.protect("release/*", merge="developer", push="nobody")

    rule = await to_thread(project.protectedbranches.get, "release/*")

    assert rule.merge_access_levels[0]["access_level"] == 30
    assert rule.push_access_levels[0]["access_level"] == 0
    assert (await to_thread(project.branches.get, "release/1")).protected
    assert await refusal(project.protectedbranches.get, "release/1") == 404


async def test_commits_resolve_and_have_a_merge_base(gitlab, project):
    base, mr = gitlab.project.branches["main"], gitlab.open_mr()
    gitlab.project.commit("main")

    assert (await to_thread(project.commits.get, mr.head[:8])).id == mr.head
    assert (await to_thread(project.repository_merge_base, ["main", mr.head]))["id"] == base
    assert await refusal(project.commits.get, "f" * 40) == 404
    assert await refusal(project.repository_merge_base, ["main", "gone"]) == 400


async def test_the_ci_file_can_be_missing(gitlab, project):
    assert (await to_thread(project.files.get, ".gitlab-ci.yml", "main")).decode()

    gitlab.project.has_ci_file = False

    assert await refusal(project.files.get, ".gitlab-ci.yml", "main") == 404


async def test_a_child_pipeline_is_reached_through_its_bridge(gitlab, project):
    mr = gitlab.open_mr(pipeline="running")
    child = mr.pipeline.add_child()
    child.set_status("failed")

    [parent] = await to_thread(project.pipelines.list, sha=mr.head)
    [bridge] = await to_thread(parent.bridges.list)
    downstream = await to_thread(project.pipelines.get, bridge.downstream_pipeline["id"])
    [job] = await to_thread(downstream.jobs.list, scope="failed")

    assert (bridge.status, downstream.id) == ("failed", child.id)
    assert (job.name, job.failure_reason) == ("test", "script_failure")
    assert await refusal(project.pipelines.latest) == 403


async def test_a_commit_status_can_stand_in_for_real_ci(gitlab, project):
    gitlab.project.only_allow_merge_if_pipeline_succeeds = True
    mr = gitlab.open_mr(pipeline=None)
    statuses = project.commits.get(mr.head, lazy=True).statuses

    await to_thread(statuses.create, {"state": "pending"})
    assert await refusal(statuses.create, {"state": "pending"}) == 400
    await to_thread(statuses.create, {"state": "success"})

    assert (mr.head_pipeline.source, mr.detailed_merge_status) == ("external", "mergeable")


async def test_a_hook_is_managed_by_maintainers_and_a_new_url_clears_its_token(
    project, sign_in, receiver
):
    wanted = {"url": receiver.url, "token": "s3cret", "note_events": True}

    hook = await to_thread(project.hooks.create, wanted)
    assert (hook.push_events, hook.note_events, hook.pipeline_events) == (True, True, False)
    assert hook.token_present and "token" not in hook.attributes
    assert await refusal(sign_in("dev").projects.get("shop/api", lazy=True).hooks.list) == 403

    moved = await to_thread(project.hooks.update, hook.id, {"url": f"{receiver.url}/new"})
    assert (moved["token_present"], moved["note_events"]) == (False, True)

    await to_thread(hook.delete)
    assert await to_thread(project.hooks.list) == []


async def test_link_headers_lead_through_every_page(gitlab, project):
    mr = gitlab.open_mr()
    written = [mr.comment(f"Note {n}").id for n in range(45)]
    notes = project.mergerequests.get(1, lazy=True).notes

    read = await to_thread(notes.list, get_all=True, sort="asc")

    assert [note.id for note in read] == written
    assert [request.params.get("page") for request in gitlab.requests] == [None, "2", "3"]


async def test_a_page_holds_at_most_a_hundred_rows(gitlab, api):
    mr = gitlab.open_mr()
    for n in range(101):
        mr.comment(f"Note {n}")

    last = await api("GET", "merge_requests/1/notes", per_page=500, page=2)

    assert [note["body"] for note in last.json()] == ["Note 0"]
    headers = [last.headers[f"x-{name}"] for name in ("per-page", "total", "next-page")]
    assert headers == ["100", "101", ""]


async def test_a_short_page_need_not_be_the_last(gitlab, api):
    gitlab.project.visibility = "public"
    mr = gitlab.open_mr()
    mr.comment("For everyone")
    mr.comment("For members", internal=True)

    first = await api("GET", "merge_requests/1/notes", by="outsider", per_page=1)

    assert (first.json(), first.headers["x-next-page"]) == ([], "2")


async def test_the_list_across_projects_goes_by_scope_and_by_rights(gitlab, sign_in):
    assigned, hidden = gitlab.open_mr(), gitlab.add_project("shop/hr").open_mr()
    own = gitlab.add_project("shop/web").open_mr(author="alice")
    assigned.assign("alice")
    hidden.project.set_role("alice", "guest")

    async def listed(**params):
        found = await to_thread(sign_in("alice").mergerequests.list, sort="asc", **params)
        return [(mr.id, [user["username"] for user in mr.assignees]) for mr in found]

    assert await listed() == [(own.id, [])]
    assert await listed(scope="assigned_to_me") == [(assigned.id, ["alice"])]
    assert await listed(scope="all") == [(assigned.id, ["alice"]), (own.id, [])]
