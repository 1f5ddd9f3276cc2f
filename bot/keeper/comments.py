"""The commands among an MR's comments."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from bot.gate.commands import Command, parse_command
from bot.keeper.roster import Roster
from bot.store import requests
from bot.store.store import Store
from waits.core.engine import together
from waits.core.verdict import invalid
from waits.sources.gitlab.client import GitLab
from waits.sources.gitlab.models import Note
from waits.sources.gitlab.refs import Ref

_SAVING_TAKES = timedelta(seconds=1)
_EDITED = invalid(
    "edited_comment",
    "The comment has changed since it was posted, and others can edit it; post a new one.",
)


@dataclass(frozen=True, slots=True)
class Listing:
    notes: list[Note]
    unhandled: list[tuple[Note, Command]]
    """Oldest first."""


class Comments:
    """One MR's comments, as GitLab has them."""

    def __init__(self, gitlab: GitLab, store: Store, roster: Roster, mr: Ref) -> None:
        self._gitlab = gitlab
        self._store = store
        self._roster = roster
        self._mr = mr
        self._handled: set[int] | None = None

    async def handled(self) -> set[int]:
        if self._handled is None:
            mr = self._mr
            self._handled = await self._store.run(requests.handled_notes, int(mr.project), mr.id)
        return self._handled

    async def read(self, including: Collection[int] = (), *, everything: bool = False) -> Listing:
        """All that are newer than the last command handled, and back to these ids."""
        handled, me = await together(self.handled(), self._roster.identify())
        horizon = (await self._roster.known(int(self._mr.project))).ignore_before
        oldest = min([max(handled, default=0), *including])

        def is_old(note: Note) -> bool:
            return not everything and (note.id <= oldest or note.created_at < horizon)

        notes = await self._gitlab.notes(self._mr, down_to=is_old)
        unhandled = []
        for note in notes:
            if note.id in handled or note.created_at < horizon:
                continue
            if note.system or note.internal or note.author.id == me.id:
                continue
            if command := parse_command(note.body, me.username):
                edited = note.updated_at - note.created_at > _SAVING_TAKES
                unhandled.append((note, _EDITED if edited else command))
        return Listing(notes, unhandled)
