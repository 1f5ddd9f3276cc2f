from dataclasses import dataclass, field

from bot.gate.lanes import Lanes
from bot.keeper.ledger import Ledger
from bot.keeper.roster import Roster
from bot.store.store import Store
from waits.core.times import Clock
from waits.sources.gitlab.client import GitLab


@dataclass
class Desk:
    """What all workers share."""

    gitlab: GitLab
    store: Store
    roster: Roster
    ledger: Ledger
    now: Clock
    lanes: Lanes = field(default_factory=Lanes)
    closing: bool = False
    """No new merge call may start."""
