"""Stored comments and system notes."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from fake_gitlab.model import quick_actions
from fake_gitlab.webhooks import events

if TYPE_CHECKING:
    from fake_gitlab.model.merge_request import MergeRequest

TOUCH_INTERVAL = timedelta(minutes=1)


@dataclass(frozen=True)
class Award:
    id: int
    name: str
    user: str
    created_at: datetime


@dataclass(eq=False)
class Note:
    mr: MergeRequest
    id: int
    body: str
    author: str
    system: bool
    internal: bool
    created_at: datetime
    updated_at: datetime
    awards: list[Award] = field(default_factory=list)

    @property
    def url(self) -> str:
        return f"{self.mr.url}#note_{self.id}"

    @property
    def discussion_id(self) -> str:
        return f"{self.id:040x}"

    def edit(self, body: str, by: str | None = None) -> None:
        """Replace the text. Quick actions in it run, and if they are all it has, it is deleted."""
        text, commands = quick_actions.extract(self.mr, body)
        if not text:
            self.delete()
        elif text != self.body:
            self.body, self.updated_at = text, self.mr.gitlab.now()
            _touch(self.mr)
            events.note(self, "update")
        quick_actions.run(self.mr, commands, by or self.author)

    def delete(self) -> None:
        self.mr.notes.remove(self)
        self.mr.gitlab.changed()

    def award(self, name: str, by: str = "alice") -> Award:
        gitlab = self.mr.gitlab
        self.updated_at = gitlab.now()
        self.awards.append(Award(gitlab.next_id("award"), name, by, self.updated_at))
        gitlab.changed()
        return self.awards[-1]


def post(
    mr: MergeRequest, body: str, by: str, internal: bool, head: str | None
) -> tuple[Note | None, quick_actions.Outcome]:
    """Store what is left of a comment once its quick actions are cut out, then run them."""
    text, commands = quick_actions.extract(mr, body)
    note = add_note(mr, text, by, internal=internal) if text else None
    return note, quick_actions.run(mr, commands, by, head)


def add_note(
    mr: MergeRequest, body: str, by: str, *, system: bool = False, internal: bool = False
) -> Note:
    now = mr.gitlab.now()
    note = Note(mr, mr.gitlab.next_id("note"), body, by, system, internal, now, now)
    mr.notes.append(note)
    _touch(mr)
    if not system:
        events.note(note, "create")
    return note


def _touch(mr: MergeRequest) -> None:
    now = mr.gitlab.now()
    if now - mr.updated_at >= TOUCH_INTERVAL:
        mr.updated_at = now
