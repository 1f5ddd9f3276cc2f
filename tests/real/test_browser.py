"""The page in headless Chromium."""

import pytest
from playwright.async_api import async_playwright, expect

from tests.harness import API_TOKEN, SECRET, ask, verdict_on
from tests.real.programs import program

pytestmark = pytest.mark.real

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> & "more"'


@pytest.fixture
async def page(gitlab, cli):
    _, url = await cli.serve(PINMERGE_API_TOKEN=API_TOKEN)
    gitlab.project.add_hook(f"{url}/webhook", SECRET)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=program("chromium"),
            args=["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        page = await browser.new_page(
            base_url=url, http_credentials={"username": "ops", "password": API_TOKEN}
        )
        strays = []
        page.on("request", lambda each: each.url.startswith(url) or strays.append(each.url))
        page.on("pageerror", strays.append)
        page.on("console", strays.append)
        expect.set_options(timeout=30_000)
        yield page
        await browser.close()
    assert strays == []


async def test_a_request_goes_from_waiting_to_merged_with_no_reload(gitlab, page):
    await page.goto("/")
    await page.evaluate("window.loadedOnce = true")
    mr = gitlab.open_mr(pipeline="running", title="Add a basket")
    ask(mr)
    await expect(page.locator("#waiting .row")).to_contain_text("pipeline_running")
    mr.pipeline.set_status("success")

    await expect(page.locator("#verdicts .row")).to_contain_text("merged")
    await expect(page.locator("#waiting .row")).to_have_count(0)
    assert await page.evaluate("window.loadedOnce")


async def test_a_title_and_a_job_name_full_of_html_stay_text(gitlab, page):
    mr = gitlab.open_mr(pipeline="running", title=MARKUP)
    mr.pipeline.add_job(MARKUP + "x" * 80, "failed")
    mr.pipeline.set_status("failed")
    await verdict_on(mr, ask(mr), timeout=30)
    await page.set_viewport_size({"width": 360, "height": 740})

    for path in ("/", "/requests/1"):
        await page.goto(path)
        await expect(page.get_by_text(MARKUP, exact=True)).to_be_visible()
        await expect(page.get_by_role("link", name=MARKUP + "x" * 80)).to_be_visible()
        assert await page.locator("main img, main b").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360
