"""The two ways in which GitLab writes a time."""

from datetime import UTC, datetime


def iso(time: datetime | None) -> str | None:
    if time is None:
        return None
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def legacy(time: datetime | None) -> str | None:
    """The form that parts of webhook payloads still use."""
    return None if time is None else time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
