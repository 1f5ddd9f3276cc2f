import pytest

from tests.cluster_objects import DELETING, said, thing
from waits.conditions.cluster_rules.spec import Named
from waits.conditions.cluster_rules.tracking import Tracked, watched
from waits.core.verdict import NotYet, ok
from waits.sources.kubernetes.watch import Snapshot

FIRST, NAMESAKE = thing("migrate"), thing("migrate", {"uid": "another"})
ENDED = thing("migrate", status={"succeeded": 1})
FINALIZING = thing("migrate", DELETING)
RUNNING, DELETED = ("pending", "running"), ("closed", "deleted")


class Replay:
    def __init__(self, *snapshots):
        self._snapshots = iter(snapshots)

    async def read(self):
        return next(self._snapshots)


def tracking(*snapshots):
    return Tracked(Replay(*snapshots), Named("job", "migrate"), "shop")


async def test_an_absent_object_is_waited_for():
    tracked = tracking(Snapshot(), Snapshot([FIRST]))
    with pytest.raises(NotYet, match="no job/migrate in namespace shop"):
        await tracked.read()
    assert await tracked.read() == FIRST


@pytest.mark.parametrize(
    ("later", "last", "expected"),
    [
        (Snapshot([ENDED]), ENDED, RUNNING),
        (Snapshot(deleted=[ENDED]), ENDED, DELETED),
        (Snapshot(), FIRST, DELETED),
        (Snapshot([NAMESAKE]), FIRST, DELETED),
        (Snapshot([FINALIZING]), FINALIZING, DELETED),
    ],
)
async def test_the_first_object_is_followed_to_its_end(later, last, expected):
    tracked = tracking(Snapshot([FIRST]), later)
    await tracked.read()

    assert await tracked.read() == last
    assert said(tracked.unless_deleted(watched("running", "It runs."))) == expected
    assert tracked.unless_deleted(ok()) == ok()
