import pytest

from tests.harness import SECRET, ask, outcome

pytestmark = pytest.mark.real_time


async def test_two_commands_take_a_bare_project_to_its_first_merge(gitlab, cli):
    _, url = await cli.serve()
    before = await cli.run("doctor", "shop/api")
    setup = await cli.run("setup", "shop/api", "--url", url, PINMERGE_WEBHOOK_SECRET=SECRET)
    mr = gitlab.open_mr()
    assert await outcome(mr, ask(mr), timeout=30) == ("ok", None, "merged")
    after = await cli.run("doctor")

    assert [(ran.code, ran.stderr) for ran in (before, setup, after)] == [(1, ""), (0, ""), (0, "")]
    assert "pinmerge setup shop/api --url" in before.stdout
    assert "A test delivery arrived" in setup.stdout
    assert "The last delivery arrived (202)" in after.stdout
    assert SECRET not in setup.stdout + after.stdout
