import pytest

from tests.harness import after


@pytest.mark.parametrize("method", ["merge", "ff"])
async def test_it_blocks_until_someone_merges_that_commit(gitlab, caller, method):
    gitlab.project.merge_method = method
    mr = gitlab.open_mr("failed", draft=True)
    after(2, mr.lock)
    after(3, mr.merge)
    verdict = await caller.wait("merged", target=mr.url, sha=mr.head[:7])
    assert (verdict["result"], verdict["sha"]) == ("ok", mr.head)
    assert verdict["merge_commit"] == gitlab.project.branches["main"]
    assert {request.method for request in gitlab.requests} == {"GET"}


@pytest.mark.parametrize(
    ("events", "result", "reason"),
    [
        ([], "timeout", "not_merged"),
        (["close"], "closed", "closed"),
        (["push"], "head_moved", "new_head"),
        (["push", "merge"], "head_moved", "merged_at_other_sha"),
    ],
)
async def test_the_other_ways_it_ends(gitlab, caller, events, result, reason):
    mr = gitlab.open_mr()
    reviewed = mr.head
    after(1, lambda: [getattr(mr, event)() for event in events])
    verdict = await caller.wait("merged", target=mr.url, sha=reviewed, timeout=2)
    assert (verdict["result"], verdict["reason"], verdict["sha"]) == (result, reason, reviewed)


async def test_it_needs_a_sha(gitlab, caller):
    verdict = await caller.wait("merged", target=gitlab.open_mr().url)
    assert (verdict["result"], gitlab.requests) == ("invalid", [])


async def test_values_may_start_with_a_byte_order_mark(gitlab, caller):
    mr = gitlab.open_mr()
    mr.merge()
    verdict = await caller.wait("merged", target=f"\ufeff{mr.url}", sha=f"\ufeff{mr.head}\r\n")
    assert verdict["result"] == "ok"
