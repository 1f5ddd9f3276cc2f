from tests.harness import ask, outcome, pending_on, settle


def rename_table(db, old, new):
    db.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")


async def statuses(bot):
    return [(await bot.http.get(path)).status_code for path in ("/healthz", "/readyz")]


async def test_the_bot_is_ready_whatever_gitlab_does(gitlab, bot):
    gitlab.fail("*", "", 503, times=None)
    await bot.restart()

    assert await statuses(bot) == [200, 200]


async def test_it_is_ready_only_while_the_store_works(bot):
    await bot.store.run(rename_table, "projects", "gone")
    assert await statuses(bot) == [200, 503]

    await bot.store.run(rename_table, "gone", "projects")
    assert await statuses(bot) == [200, 200]


async def test_nothing_is_merged_until_it_can_be_recorded(gitlab, bot):
    mr = gitlab.open_mr(pipeline="running")
    ask(mr)
    await pending_on(mr)
    await bot.store.run(rename_table, "events", "gone")
    mr.pipeline.set_status("success")
    await settle(10)
    assert mr.state == "opened"

    await bot.store.run(rename_table, "gone", "events")
    assert await outcome(mr) == ("ok", None, "merged")
