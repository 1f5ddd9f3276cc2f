from prometheus_client.parser import text_string_to_metric_families


async def scrape(bot):
    families = text_string_to_metric_families((await bot.http.get("/metrics")).text)
    return {
        " ".join([sample.name.removeprefix("pinmerge_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


async def test_it_answers_without_the_store_and_says_so(bot):
    await bot.http.post("/webhook", json={})
    await bot.store.aclose()
    seen = await scrape(bot)
    bot.keeper = None

    assert (seen["store_up"], seen["webhooks_total 401"], "pending wait" in seen) == (0, 1, False)
