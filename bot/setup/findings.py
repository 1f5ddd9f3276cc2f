"""What a check has to say."""

from dataclasses import dataclass
from enum import IntEnum


class Level(IntEnum):
    OK = 0
    WARNING = 1
    BROKEN = 2

    def finding(self, check: str, text: str, *fix: str) -> "Finding":
        return Finding(self, check, text, fix)


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    check: str
    text: str
    fix: tuple[str, ...] = ()
    """Line by line."""


fine = Level.OK.finding
warning = Level.WARNING.finding
broken = Level.BROKEN.finding
