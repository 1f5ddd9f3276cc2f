from dataclasses import dataclass, field

from bot.config import Config
from bot.gate.lanes import Lanes
from bot.keeper.ledger import Ledger
from bot.keeper.meters import Meters
from bot.keeper.roster import Roster
from bot.keeper.tasks import Tasks
from bot.store.store import Store
from waits.core.spec import Sources
from waits.core.times import Clock
from waits.sources.gitlab.client import GitLab


@dataclass
class Desk:
    """What all workers share."""

    gitlab: GitLab
    sources: Sources
    config: Config
    store: Store
    roster: Roster
    ledger: Ledger
    meters: Meters
    now: Clock
    lanes: Lanes = field(default_factory=Lanes)
    tasks: Tasks = field(default_factory=Tasks)
    closing: bool = False
    """No new merge call may start."""
