import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from waits.core.engine import Wait
from waits.core.spec import Sources, Spec, option
from waits.core.verdict import Pace, Pending, Verdict, ok
from waits.sources.files import FileEvents, Tail
from waits.sources.lines import Pattern, shown, tidy

SLOW_POLL = 1.0
"""Seconds between looks for what sends no event, such as a write on a network mount."""
QUIET = 1.0
"""Seconds without a write after which a last line with no line end is taken to be whole."""

_NO_MATCH = Pending("no_match", "No line matches.", pace=Pace.WATCHED, due=SLOW_POLL)


def _parse_path(text: str) -> Path:
    if "\0" in text or len(os.fsencode(text)) > 4096:
        raise ValueError("not a path")
    return Path(os.path.expanduser(text))


@dataclass(frozen=True, kw_only=True)
class File(Spec):
    """A line of the file matches.

    Lines that are already there count. The file and its folder need not exist yet, and it may be
    rotated, truncated or replaced.
    """

    example = "pinmerge wait file build/server.log --match 'listening on :\\d+'"

    target: Path = option("PATH", "the file", _parse_path)
    match: Pattern = option("REGEX", "an RE2 pattern, searched in each line", Pattern.parse)

    async def run(self, wait: Wait, sources: Sources) -> Verdict:
        path = self.target.absolute()
        events, tail = sources.shared(FileEvents, FileEvents), Tail(path)

        async def observe() -> str | None:
            events.watch(wait.signal, path)
            finds = self._search(tail)
            # One piece at a time, so that the deadline holds however long the file is.
            while (found := await asyncio.to_thread(next, finds, None)) == []:
                wait.enter(_NO_MATCH)
            return found[0] if found else None

        def judge(line: str | None) -> Pending | Verdict:
            if line is not None:
                return ok(path=str(path), line=line)
            if tail.modified is None:
                return Pending(
                    "not_found", f"There is no {path}.", pace=Pace.WATCHED, due=SLOW_POLL
                )
            return _NO_MATCH

        with closing(tail):
            try:
                return await wait.until(observe, judge)
            finally:
                events.forget(wait.signal)

    def _search(self, tail: Tail) -> Iterator[list[str]]:
        """For each piece of the file that is new, its first matching line if it has one."""
        for block in tail.read():
            yield self._first_match(block)
        if tail.lines.unfinished and tail.modified and abs(time.time() - tail.modified) >= QUIET:
            yield self._first_match(tail.lines.unfinished + b"\n")

    def _first_match(self, block: bytes) -> list[str]:
        return [shown(line) for _, line in islice(self.match.find(tidy(block)), 1)]
