import re

import pytest

from bot.config import Config
from bot.store import projects
from tests.harness import API_TOKEN, ask, pending_on, settle, verdict_on


@pytest.fixture
async def bot(bot):
    await bot.open_api()
    return bot


async def html(bot, path="/"):
    response = await bot.http.get(path, auth=("anyone", API_TOKEN))
    assert response.status_code == 200
    return response.text


async def text(bot, path="/"):
    return " ".join(re.sub("<[^>]*>", "", await html(bot, path)).split())


@pytest.mark.parametrize("header", ["", "Basic !", "Basic YTpi", f"Bearer {API_TOKEN}"])
@pytest.mark.parametrize("path", ["/", "/requests/1"])
async def test_it_asks_for_the_token(bot, path, header):
    response = await bot.http.get(path, headers={"Authorization": header})
    assert (response.status_code, response.headers["www-authenticate"][:5]) == (401, "Basic")


async def test_the_empty_page_says_what_to_do_first(bot):
    assert "pinmerge setup group/project" in await text(bot)


async def test_it_shows_what_waits_why_since_when_and_until_when(gitlab, bot):
    mr = gitlab.open_mr(pipeline="running", title="Add a basket")
    ask(mr, "timeout=1h")
    await bot.api.post("waits", json={"condition": "ci", "target": mr.url})
    await settle(300)

    shown = await text(bot)
    assert "shop/api into main pipeline_running Add a basket" in shown
    assert "asked 5 min ago ends in 55 min" in shown
    assert "last webhook 5 min ago last sweep never" in shown


async def test_it_shows_open_waits_and_plan_steps(gitlab, bot):
    bot.config = Config.model_validate(
        {"projects": ["shop/api"], "plans": {"prod": [{"condition": "ci"}]}}
    )
    await bot.restart()
    mr = gitlab.open_mr()
    ask(mr, "then=prod")
    await pending_on(mr)
    other = gitlab.open_mr(pipeline="running")
    await bot.api.post("waits", json={"condition": "ci", "target": other.reference})
    await settle(5)

    shown = await text(bot)
    assert re.search(r"Step 1 of 1 in prod .* prod ci .* landed as", shown)
    assert f"Open waits 1 pipeline_running wait ci {other.reference}" in shown


async def test_a_wait_is_shown_by_what_it_is_for_and_without_a_token(gitlab, bot):
    mr = gitlab.open_mr(pipeline="running")
    await gitlab.delivered()
    pasted = mr.url.replace("://", "://oauth2:sesame@") + "?private_token=sesame"
    for values in ({"target": pasted}, {"project": "shop/api", "pipeline": mr.pipeline.id}):
        await bot.api.post("waits", json={"condition": "ci", **values})

    shown = await text(bot)
    assert (mr.url.partition("://")[2] in shown, "sesame" in shown) == (True, False)
    assert f"wait ci shop/api {mr.pipeline.id}" in shown


async def test_a_verdict_links_to_the_mr_the_pipeline_the_commit_and_its_timeline(gitlab, bot):
    mr = gitlab.open_mr()
    verdict = await verdict_on(mr, ask(mr))

    links = re.findall('href="([^"]*)"', await html(bot))
    project = mr.url.partition("/-/")[0]
    assert {mr.url, f"{project}/-/pipelines/{mr.pipeline.id}", "requests/1"} <= set(links)
    assert f"{project}/-/commit/{verdict['merge_commit']}" in links
    assert re.search("Timeline accepted .* merging .* ok ", await text(bot, "/requests/1"))


async def test_it_shows_pause_freeze_and_shadow(gitlab, bot):
    freeze = {"start": "sun 16:00", "end": "mon 12:00", "timezone": "UTC"}
    bot.config = Config.model_validate({"policy": {"shadow": True, "freeze": [freeze]}})
    await bot.restart()
    gitlab.open_mr()
    await gitlab.delivered()
    await bot.store.run(projects.amend, gitlab.project.id, paused=True)

    assert "shop/api paused frozen until Mon 02 Mar 12:00 UTC shadow" in await text(bot)


async def test_lists_come_in_pages(gitlab, bot):
    for number in range(26):
        ask(gitlab.open_mr(pipeline="running", title=f"Change {number}."))
    await settle(30)

    first, second = await html(bot), await html(bot, "/?waiting=2&project=Shop/API")
    assert 'href="?waiting=2#waiting"' in first
    assert (first.count("Change "), second.count("Change ")) == (25, 1)
    assert (await html(bot, "/?waiting=-1&verdicts=x")).count("Change ") == 25


@pytest.mark.parametrize("id", ["7", "x", "9" * 30])
async def test_an_unknown_request_is_a_404(bot, id):
    assert (await bot.http.get(f"/requests/{id}", auth=("", API_TOKEN))).status_code == 404
