import json
from pathlib import Path

import pytest

from waits.sources.gitlab.models import MergeRequest

PAYLOADS = Path(__file__).parents[5] / "shared" / "payloads"
ESSENTIAL = {
    "project_id": 1,
    "iid": 2,
    "state": "opened",
    "source_branch": "feature",
    "target_branch": "main",
}


@pytest.mark.skipif(not PAYLOADS.is_dir(), reason="no recorded payloads beside the checkout")
def test_every_recorded_reply_parses():
    recorded = (json.loads(path.read_bytes()) for path in PAYLOADS.glob("*/*.json"))
    replies = [each for each in recorded if isinstance(each, dict) and "source_branch" in each]
    assert replies
    for reply in replies:
        mr = MergeRequest.parse(reply)
        assert (mr.iid, mr.head, mr.state) == (reply["iid"], reply["sha"], reply["state"])


def test_null_and_new_fields_are_tolerated_and_never_mean_mergeable():
    nulls = "sha detailed_merge_status author user head_pipeline title merge_after has_conflicts"
    mr = MergeRequest.parse({**ESSENTIAL, **dict.fromkeys(nulls.split()), "new": {"a": 1}})
    assert mr == MergeRequest.parse(ESSENTIAL)
    assert mr.status != "mergeable"
