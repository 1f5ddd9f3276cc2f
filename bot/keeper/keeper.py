"""Takes webhooks in, and keeps one worker for each MR that has something going on."""

import asyncio
import logging

from bot.config import Config
from bot.gate.commands import may_be_command
from bot.gate.overseer import OVERTIME
from bot.keeper.desk import Desk
from bot.keeper.events import Event
from bot.keeper.ledger import Ledger
from bot.keeper.replies import Replies
from bot.keeper.roster import Roster
from bot.keeper.tasks import Tasks
from bot.keeper.worker import Worker
from bot.store import inbox, requests
from bot.store.inbox import Hint
from bot.store.store import Store
from waits.core.engine import persist
from waits.core.times import Clock, utc_now
from waits.core.verdict import Verdict
from waits.sources.gitlab.client import GitLab

_LAST_REPLIES = 5.0

log = logging.getLogger("pinmerge")


class Keeper:
    def __init__(
        self, gitlab: GitLab, store: Store, config: Config, clock: Clock = utc_now
    ) -> None:
        self.roster = Roster(gitlab, store, config, clock)
        self._replies = Replies(gitlab, store, self.roster)
        ledger = Ledger(store, self._replies, clock)
        self.desk = Desk(gitlab, store, self.roster, ledger, clock)
        self._workers: dict[tuple[int, int], Worker] = {}
        self._tasks = Tasks()

    async def start(self) -> None:
        """Pick up all that an earlier process left. GitLab need not be up for that."""
        store = self.desk.store
        await self.roster.load()
        unfinished, hints = await store.run(requests.unfinished), await store.run(inbox.unread)
        for request in unfinished:
            self._replies.show(request, resumed=True)
            if request.stage != "done":
                self._worker(request.project_id, request.iid).resume(request)
        for hint in hints:
            self._worker(hint.project_id, hint.iid).hint(hint.note_id)
        self._tasks.start(self._introduce())

    async def receive(self, event: Event) -> None:
        """Wake whoever waits for this, and store a likely command. It never calls GitLab."""
        for topic in event.topics:
            self.desk.gitlab.events.publish(topic, news=event.news)
        if not await self.roster.notice(event) or not (comment := event.comment):
            return
        me = self.roster.me
        own = me is not None and comment.author_id == me.id
        if not own and may_be_command(comment.text, me.username if me else None):
            await self.take(Hint(event.project_id, comment.iid, comment.id))

    async def take(self, hint: Hint) -> None:
        await self.desk.store.run(inbox.add, hint)
        self._worker(hint.project_id, hint.iid).hint(hint.note_id)

    async def aclose(self, *, drain: bool = True) -> None:
        """Let merge calls and replies in flight end. The rest is stored, and resumes later."""
        self.desk.closing = True
        attempts = (worker.live for worker in self._workers.values())
        calls = [each.call_in_flight for each in attempts if each and each.call_in_flight]
        if calls and drain:
            await asyncio.wait(calls, timeout=OVERTIME)
        await self._tasks.aclose()
        await self._replies.aclose(_LAST_REPLIES if drain else 0)

    def _worker(self, project_id: int, iid: int) -> Worker:
        key = project_id, iid
        if key not in self._workers:
            self._workers[key] = Worker(self.desk, project_id, iid)
            self._tasks.start(self._work(key))
        return self._workers[key]

    async def _work(self, key: tuple[int, int]) -> None:
        try:
            await self._workers[key].run()
        finally:
            del self._workers[key]

    async def _introduce(self) -> None:
        me = await persist(self.roster.identify, report=lambda state: log.warning(state.message))
        if isinstance(me, Verdict):
            log.error(me.message)
        else:
            log.info("serving %s as @%s", self.desk.gitlab.account.url, me.username)
