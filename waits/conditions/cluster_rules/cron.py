"""A CronJob's schedule, read as Kubernetes reads it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Self
from zoneinfo import ZoneInfo

from croniter import CroniterBadDateError, croniter

from waits.core.times import parse_duration

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))
_CLOCK_CHANGE = timedelta(hours=2)
_HORIZON_YEARS = 5


@dataclass(frozen=True, slots=True)
class Schedule:
    fields: str | timedelta
    zone: tzinfo | None
    """None stands for the controller's own, which the API does not show. UTC is assumed."""

    @classmethod
    def parse(cls, text: str, zone: str | None) -> Self | None:
        """None if it is not understood, and so proves nothing."""
        try:
            if prefix := re.match(r"(?:CRON_)?TZ=(\S+)\s+", text):
                text, zone = text[prefix.end() :], prefix[1]
            text = _MACROS.get(text.strip(), text.strip())
            if text.startswith("@every "):
                seconds = parse_duration(text.removeprefix("@every "), longest=1e9)
                return cls(timedelta(seconds=max(int(seconds), 1)), UTC)
            fields = " ".join(_plain(*each) for each in zip(text.split(), _RANGES, strict=True))
            return (
                cls(fields, ZoneInfo(zone) if zone else None) if croniter.is_valid(fields) else None
            )
        except (ValueError, KeyError, OSError):
            return None

    def next_after(self, instant: datetime) -> datetime | None:
        """None if it never fires."""
        if isinstance(self.fields, timedelta):
            return instant.replace(microsecond=0) + self.fields
        # On the wall clock, a time that is skipped never fires and a repeated one fires twice.
        zone, best = self.zone or UTC, None
        start = instant.astimezone(zone).replace(tzinfo=None) - _CLOCK_CHANGE
        for local in _ticks(self.fields, start):
            both = [local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]
            real = [each for each in both if each.astimezone(zone).replace(tzinfo=None) == local]
            if best and real and real[0] > best:
                break
            best = min((each for each in (*real, best) if each and each > instant), default=None)
        return best

    def fires_at(self, instant: datetime) -> bool:
        return self.next_after(instant - timedelta(seconds=1)) == instant


def _plain(field: str, bounds: tuple[int, int]) -> str:
    """Spell out the forms in which croniter and Kubernetes's parser differ."""
    parts = []
    for part in filter(None, field.split(",")):
        span, slash, step = part.partition("/")
        if span[:1] in ("*", "?"):
            if int(step or 1) == 1:
                return "*"
            span = f"{bounds[0]}-{bounds[1]}"
        elif slash and "-" not in span:
            span += f"-{bounds[1]}"
        first, _, last = span.partition("-")
        parts.append(first if first.lower() == last.lower() else span + slash + step)
    return ",".join(parts)


def _ticks(fields: str, start: datetime) -> Iterator[datetime]:
    ticks = croniter(fields, start, max_years_between_matches=_HORIZON_YEARS)
    try:
        while True:
            yield ticks.get_next(datetime)
    except CroniterBadDateError:
        return
