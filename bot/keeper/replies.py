"""One comment per request, edited until it shows the verdict. It never holds up a merge."""

import asyncio
from dataclasses import dataclass
from functools import partial

from bot.gate import wording
from bot.keeper.roster import Roster
from bot.keeper.tasks import Tasks
from bot.logs import log
from bot.store import requests
from bot.store.requests import Request
from bot.store.store import Store
from waits.core.engine import persist
from waits.core.signals import Signal
from waits.core.times import DAY, MINUTE
from waits.core.verdict import NotYet, Stop
from waits.sources.gitlab.api import parsed
from waits.sources.gitlab.budget import chore
from waits.sources.gitlab.client import POSTING_TAKES, GitLab, at
from waits.sources.gitlab.models import Note, User
from waits.sources.gitlab.refs import Ref
from waits.sources.http import Refused

SETTLE = 2.0
"""Seconds that a state has to wait for its comment, so that a passing one costs no call."""

_BRIEF = ("unchecked", "checking", "queued", "merging", "merge_refused", "locked", "starting")


@dataclass(slots=True)
class _Reply:
    request: Request
    id: int | None
    shown: int
    maybe_posted: float | None
    """When a call that may have posted it ended."""
    sending: bool = False
    ended: Signal | None = None


class Replies:
    def __init__(self, gitlab: GitLab, store: Store, roster: Roster) -> None:
        self._gitlab = gitlab
        self._store = store
        self._roster = roster
        self._replies: dict[int, _Reply] = {}
        self._tasks = Tasks()
        self._time = asyncio.get_running_loop().time

    def show(self, request: Request, *, resumed: bool = False) -> None:
        """Bring the request's comment up to this state, soon."""
        new = _Reply(request, request.reply_id, request.replied, self._time() if resumed else None)
        reply = self._replies.setdefault(request.id, new)
        reply.request = request
        if reply.ended and request.stage == "done":
            reply.ended.set()
        if not reply.sending:
            reply.sending = True
            self._tasks.start(self._deliver(reply))

    async def aclose(self, grace: float) -> None:
        await self._tasks.aclose(grace)

    async def _deliver(self, reply: _Reply) -> None:
        chore.set(True)
        try:
            while reply.shown < reply.request.revision:
                passing = reply.id or reply.request.line.get("reason") in _BRIEF
                if reply.request.stage != "done" and passing:
                    reply.ended = Signal()
                    await reply.ended.wait(SETTLE)
                    reply.ended = None
                if await persist(partial(self._send, reply), DAY):
                    log.error("request %d: its reply is put off until a restart", reply.request.id)
                    break
        finally:
            reply.sending = False
            if reply.request.stage == "done":
                del self._replies[reply.request.id]

    async def _send(self, reply: _Reply) -> None:
        mr = Ref(str(reply.request.project_id), "merge_requests", reply.request.iid)
        try:
            if self._store.is_shared:
                await self._store.ping()  # fails once another replica may be in charge
            me = await self._roster.identify()
            if reply.id is None and reply.maybe_posted is not None:
                doubt = reply.maybe_posted + POSTING_TAKES - self._time()
                reply.id = await self._find(mr, reply.request.note_id, me)
                if reply.id is None and doubt > 0:
                    raise NotYet("reply_in_doubt", "The reply may still appear.", doubt)
            request = reply.request
            body = wording.reply(request.line, request.requester, me.username)
            await self._write(mr, reply, body)
        except Stop as stop:
            log.warning("request %d: cannot reply: %s", reply.request.id, stop)
            if not isinstance(stop, Refused) or stop.status != 404:
                raise NotYet(stop.verdict.reason, stop.verdict.message, MINUTE) from None
            request = reply.request  # the MR is gone, and with it any reader
        reply.shown = request.revision
        self._store.send(requests.mark_replied, request.id, reply.id, reply.shown)

    async def _write(self, mr: Ref, reply: _Reply, body: str) -> None:
        if reply.id:
            try:
                await self._gitlab.api.send("PUT", at(mr, "notes", reply.id), json={"body": body})
                return
            except Refused as refusal:
                if refusal.status != 404:
                    raise
                reply.id = None
                raise NotYet("reply_deleted", "Someone has deleted the reply.") from None
        try:
            response = await self._gitlab.api.send("POST", at(mr, "notes"), json={"body": body})
        finally:
            # GitLab has no idempotency key: if this answer is lost, look before posting again.
            reply.maybe_posted = self._time()
        reply.id = parsed(response, Note.parse).id

    async def _find(self, mr: Ref, note_id: int, me: User) -> int | None:
        for note in await self._gitlab.notes(mr, down_to=lambda note: note.id <= note_id):
            line = wording.line_in(note.body) if note.author.id == me.id else None
            if line and line.get("note_id") == note_id:
                return note.id
        return None
