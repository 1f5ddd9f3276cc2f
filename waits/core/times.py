"""Durations as people type them, and instants as verdicts show them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], datetime]
"""The wall clock, for comparing with other systems' timestamps. Deadlines never use it."""

MINUTE, HOUR, DAY = 60, 3600, 86400
LONGEST_WAIT = 7 * DAY

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1, "ms": 0.001}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{0,18})?|\.[0-9]{1,18}"
_PART = re.compile(rf"({_NUMBER})\s*(ms|[dhms])\s*")


def utc_now() -> datetime:
    return datetime.now(UTC)


def iso(instant: datetime) -> str:
    return instant.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_duration(text: str, longest: float = LONGEST_WAIT) -> float:
    """Seconds in `90`, `1.5s`, `500ms`, `10m`, `1h30m` or `2d`."""
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    if not spelled or _PART.sub("", spelled):
        raise ValueError(f"{text[:40]!r} is not a duration such as 90, 1.5s, 500ms, 10m or 1h30m")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(spelled))
    if not 0 < seconds <= longest:
        raise ValueError(f"{text[:40]!r} must be above zero and at most {format_duration(longest)}")
    return float(seconds)


def format_duration(seconds: float) -> str:
    if seconds < MINUTE:
        return f"{round(seconds, 3):g}s"
    left, text = round(seconds), ""
    for unit in "dhms":
        count, left = divmod(left, int(_UNITS[unit]))
        text += f"{count}{unit}" if count else ""
    return text
