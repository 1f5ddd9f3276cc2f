"""A person drives the fake with curl, and needs no token."""

import pytest

pytestmark = pytest.mark.real_time


async def test_a_merge_request_is_played_through_by_hand(gitlab, http):
    await http.post("/-/fake/mrs", data={"title": "Add a basket", "pipeline": "failed"})
    await http.post("/-/fake/mrs/1/push")
    await http.post("/-/fake/mrs/1/pipeline", data={"status": "success"})
    await http.post("/-/fake/mrs/1/approve")
    await http.post("/-/fake/mrs/1/comment", data={"body": "Looks good", "by": "reporter"})
    await http.post("/-/fake/mrs/1/conflict", json={"conflict": True})

    mr = gitlab.project.merge_requests[1]
    page = (await http.get(mr.url)).text
    assert (await http.get("/-/fake/mrs/1/head")).text == f"{mr.head}\n"
    assert f"success for {mr.head[:8]}" in page
    assert "@reporter:\n    Looks good" in page
    assert list(mr.approvals) == ["alice"]
    assert f"{mr.url}  opened  conflict" in (await http.get("/")).text


async def test_a_swallowed_comment_is_pointed_out(gitlab, http):
    gitlab.open_mr()

    answer = await http.post("/-/fake/mrs/1/comment", data={"body": "/merge"})

    assert answer.text.startswith("GitLab took that for a quick action")


@pytest.mark.parametrize(
    ("path", "form", "status", "advice"),
    [
        ("/7/push", {}, 404, "open one with POST /-/fake/mrs"),
        ("", {"project": "no/such"}, 404, "no project no/such"),
        ("/1/pipeline", {"status": "green"}, 400, "status must be one of"),
        ("/1/comment", {"body": "Hi", "by": "nobody"}, 400, "by must be one of"),
        ("/1/comment", {}, 400, "body must hold"),
    ],
)
async def test_a_mistake_is_explained(gitlab, http, path, form, status, advice):
    gitlab.open_mr()

    answer = await http.post(f"/-/fake/mrs{path}", data=form)

    assert answer.status_code == status
    assert advice in answer.text
