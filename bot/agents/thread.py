"""An MR's commands and the bot's replies to them, as an outsider reads them."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime

from bot.gate.commands import Cancel, Merge, parse_command
from bot.gate.wording import line_in
from waits.core.verdict import Pending, Verdict, state_in
from waits.sources.gitlab.models import Note, User


class Thread:
    def __init__(self, notes: list[Note], bot: str | None) -> None:
        """With no `bot`, anyone's reply is read."""
        self._commands: list[tuple[Note, Merge | Cancel]] = []
        self._answers: dict[int, list[Pending | Verdict]] = defaultdict(list)
        for note in notes:
            if note.system:
                continue
            line = line_in(note.body) if bot in (None, note.author.username.lower()) else None
            if line and isinstance(line.get("note_id"), int) and (state := state_in(line)):
                self._answers[line["note_id"]].append(state)
            elif isinstance(command := parse_command(note.body, bot), Merge | Cancel):
                self._commands.append((note, command))

    def answers(self, note_id: int) -> list[Pending | Verdict]:
        return self._answers.get(note_id, [])

    def unanswered(self) -> set[int]:
        """The merge commands that have no verdict."""
        merges = (note.id for note, command in self._commands if isinstance(command, Merge))
        return {id for id in merges if not self._verdict(id)}

    def live(self, wanted: Merge | Cancel, me: User, now: datetime, silence: float) -> Note | None:
        """My last command, if it says the same and the bot is on it or may yet be."""
        mine = [(note, command) for note, command in self._commands if note.author.id == me.id]
        # One that was refused has not replaced the one before it.
        note, command = next(
            ((n, c) for n, c in reversed(mine) if not self._verdict(n.id)), (None, None)
        )
        if (
            isinstance(command, Merge)
            and isinstance(wanted, Merge)
            and wanted.sha.startswith(command.sha)
        ):
            command = replace(command, sha=wanted.sha)
        if (
            note is None
            or command != wanted
            or (isinstance(wanted, Cancel) and not self._is_awaited(note))
        ):
            return None
        recent = (now - note.created_at).total_seconds() < silence
        return note if recent or self.answers(note.id) else None

    def withdrawal(self) -> Verdict | None:
        """The verdict on the last request, if that was withdrawn and none is open."""
        merges = [note.id for note, command in self._commands if isinstance(command, Merge)]
        verdict = self._verdict(merges[-1]) if merges else None
        return verdict if verdict and verdict.reason == "withdrawn" else None

    def _is_awaited(self, cancel: Note) -> bool:
        """A cancel that works gets no reply, so it is over once all before it are."""
        open_ones = self.unanswered()
        return bool(open_ones) and max(open_ones) < cancel.id

    def _verdict(self, note_id: int) -> Verdict | None:
        return next((each for each in self.answers(note_id) if isinstance(each, Verdict)), None)
