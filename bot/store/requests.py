"""Every command that was read, and what became of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from bot.store.tables import events, projects, requests
from waits.core.verdict import Line

Stage = Literal["waiting", "merging", "landed", "done"]
"""`merging` stays from the first merge call on: from then, only reading the MR can end it.
`landed` is for as long as a plan runs after the merge.
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    id: int = 0
    project_id: int
    project: str
    iid: int
    note_id: int
    requester_id: int
    requester: str
    title: str
    url: str | None
    target: str
    sha: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    asked_at: datetime
    accepted_at: datetime
    deadline: datetime
    stage: Stage = "waiting"
    line: Line = field(default_factory=dict)
    changed_at: datetime
    evidence: Mapping[str, Any] = field(default_factory=dict)
    """What the decision rested on."""
    revision: int = 0
    """Counts the changes that the reply has to show."""
    reply_id: int | None = None
    replied: int = 0
    """The revision that the reply does show."""


_AT_A_TIME = 500
_NEW = [each.name for each in fields(Request) if each.name != "id"]
_CHANGING = ("sha", "stage", "line", "changed_at", "evidence", "revision")
_UPDATE = update(requests).where(requests.c.id == bindparam("key"))


def save(db: Connection, *changed: Request) -> list[Request]:
    """Store new requests and new states, all or none, each with an entry in its history."""
    saved = []
    for request in changed:
        if request.id:
            db.execute(_UPDATE, {"key": request.id, **_values(request, *_CHANGING)})
        else:
            added = db.execute(insert(requests).returning(requests.c.id), _values(request, *_NEW))
            request = replace(request, id=added.scalar_one())
        entry = {"request_id": request.id, "at": request.changed_at, "line": request.line}
        db.execute(insert(events), entry)
        saved.append(request)
    return saved


def mark_replied(db: Connection, id: int, reply_id: int | None, revision: int) -> None:
    db.execute(_UPDATE, {"key": id, "reply_id": reply_id, "replied": revision})


def save_unless_paused(db: Connection, request: Request) -> list[Request]:
    """Nothing if the project is paused. Once `pinmerge pause` has returned, that is certain."""
    pause = select(projects.c.paused).where(projects.c.id == request.project_id)
    return [] if db.execute(pause.with_for_update(read=True)).scalar() else save(db, request)


def unfinished(db: Connection, after: int = 0) -> list[Request]:
    """The next of those that lack their verdict or their reply, oldest first."""
    owed = (requests.c.stage != "done") | (requests.c.replied < requests.c.revision)
    query = select(requests).where(owed, requests.c.id > after).order_by(requests.c.id)
    return [Request(**row) for row in db.execute(query.limit(_AT_A_TIME)).mappings()]


def prune(db: Connection, horizon: datetime) -> int:
    """Delete some of those that were asked for and finished before `horizon`. Counts them."""
    old = (requests.c.changed_at < horizon) & (requests.c.asked_at < horizon)
    some = select(requests.c.id).where(old, requests.c.stage == "done").limit(_AT_A_TIME)
    return db.execute(delete(requests).where(requests.c.id.in_(some))).rowcount


def handled_notes(db: Connection, project_id: int, iid: int) -> set[int]:
    of_mr = (requests.c.project_id == project_id) & (requests.c.iid == iid)
    return set(db.execute(select(requests.c.note_id).where(of_mr)).scalars())


def _values(request: Request, *names: str) -> dict[str, Any]:
    return {name: getattr(request, name) for name in names}
