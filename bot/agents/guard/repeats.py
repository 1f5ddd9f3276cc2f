"""The rule against asking for the same status again and again, and its memory across processes."""

import fcntl
import os
from collections.abc import Mapping
from zlib import crc32

from bot.agents.guard.rules import Breach, Turn

WINDOW = 120
ALLOWED = 2
MOST_REMEMBERED = 1000

Sightings = list[tuple[float, str]]
"""When each check was let through, and a hash of it."""


def third_check(
    turn: Turn, place: str, now: float, seen: Sightings, *, refuses: bool = True
) -> Breach | None:
    """Judge a turn and bring `seen` up to date. `place` is the session and its folder.

    A check that is refused does not run, so it does not count against the next one.
    """
    seen[:] = [(at, mark) for at, mark in seen[-MOST_REMEMBERED:] if abs(now - at) < WINDOW]
    folders = [each.words for each in turn.commands if each.program == "cd"]
    checks = {
        _hash(place, folders, check.command.assignments, check.command.words): check
        for check in turn.checks.values()
        if check.counted and not turn.walks[check.command]
    }
    marks = [mark for _, mark in seen]
    repeated = [check for mark, check in checks.items() if marks.count(mark) >= ALLOWED]
    if not (repeated and refuses):
        seen += [(now, mark) for mark in checks]
    return Breach("third_check", repeated[0]) if repeated else None


def remembering(turn: Turn, place: str, now: float, environ: Mapping[str, str]) -> Breach | None:
    """`third_check` on the user's one file, which each call rids of what has expired."""
    folders = (environ.get(name, "") for name in ("XDG_STATE_HOME", "XDG_RUNTIME_DIR", "TMPDIR"))
    folder = next(filter(os.path.isabs, folders), "/tmp")
    os.makedirs(folder, 0o700, exist_ok=True)
    path = os.path.join(folder, f"pinmerge-guard-{os.getuid()}")
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as file:
        if os.fstat(file.fileno()).st_uid != os.getuid():
            return None  # anyone can take a name in /tmp
        fcntl.flock(file, fcntl.LOCK_EX)
        rows = (line.partition(b" ") for line in file.read().splitlines())
        seen = [
            (int(at) / 1000, mark.decode())
            for at, _, mark in rows
            if at.isdigit() and len(at) < 20 and mark.isalnum()
        ]
        breach = third_check(turn, place, now, seen)
        file.seek(0)
        file.write("".join(f"{at * 1000:.0f} {mark}\n" for at, mark in seen).encode())
        file.truncate()
    return breach


def _hash(*parts: object) -> str:
    # hashlib would load OpenSSL, and 32 bits tell the checks of two minutes apart.
    return f"{crc32(ascii(parts).encode()):08x}"
