"""Finding the commands whose webhooks never came. GitLab does not send one twice."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime

from bot.keeper.comments import Comments
from bot.keeper.desk import Desk
from bot.keeper.roster import OVERLAP
from bot.keeper.tasks import Tasks
from bot.logs import log
from bot.store import projects
from bot.store.inbox import Hint
from bot.store.projects import KnownProject
from waits.core.engine import together
from waits.core.times import iso
from waits.core.verdict import NotYet, Stop
from waits.sources.gitlab.api import route
from waits.sources.gitlab.budget import chore
from waits.sources.gitlab.refs import Ref
from waits.sources.http import Refused

_AT_ONCE = 4
"""MRs that a pass reads at a time, which leaves most of the project's connections to merges."""


class Sweeper:
    def __init__(self, desk: Desk, tasks: Tasks, found: Callable[[Hint], Awaitable[None]]) -> None:
        self._desk = desk
        self._tasks = tasks
        self._found = found
        self._passes: dict[int | str, asyncio.Task[None]] = {}

    def sweep(self) -> None:
        """Start a pass over each project that is not still in its last one."""
        roster = self._desk.roster
        served = [project for project in roster.projects.values() if roster.policy(project.path)]
        keys: list[int | str] = [project.id for project in served]
        keys += roster.unmet()
        for key in keys:
            if key not in self._passes or self._passes[key].done():
                self._passes[key] = self._tasks.start(self._pass(key))

    async def _pass(self, key: int | str) -> None:
        chore.set(True)
        roster = self._desk.roster
        try:
            project = roster.projects[key] if isinstance(key, int) else await roster.meet(key)
            self._passes[project.id] = self._passes[key]
            await self._search(project)
        except (NotYet, Stop) as trouble:
            log.warning("the sweep of project %s is incomplete: %s", key, trouble)

    async def _search(self, project: KnownProject) -> None:
        desk, started = self._desk, self._desk.now()
        # A comment moves its MR's `updated_at` at most once a minute, hence the overlap.
        since = (project.swept_until or project.ignore_before) - OVERLAP
        iids = await desk.gitlab.api.list(
            route(project.id, "merge_requests"),
            lambda mr: int(mr["iid"]),
            updated_after=iso(since),
            # In this order, no MR slips between two pages by being updated meanwhile.
            order_by="created_at",
            sort="asc",
        )
        unread = iter(dict.fromkeys(iids))
        readers = (self._search_each(project, unread, started) for _ in range(_AT_ONCE))
        for trouble in await together(*readers):
            if trouble:
                raise trouble
        await desk.store.run(projects.amend, project.id, swept_until=started)
        project.swept_until = started

    async def _search_each(
        self, project: KnownProject, iids: Iterator[int], started: datetime
    ) -> NotYet | Stop | None:
        """Go on past an MR that cannot be read, and return why. A deleted one is no trouble."""
        last = None
        for iid in iids:
            try:
                await self._search_mr(project, iid, started)
            except (NotYet, Stop) as trouble:
                if not (isinstance(trouble, Refused) and trouble.status == 404):
                    last = trouble
        return last

    async def _search_mr(self, project: KnownProject, iid: int, started: datetime) -> None:
        desk, ref = self._desk, Ref(str(project.id), "merge_requests", iid)
        listing = await Comments(desk.gitlab, desk.store, desk.roster, ref).read()
        for note, _ in listing.unhandled:
            if project.hooked_at and project.hooked_at < note.created_at < started:
                desk.roster.unhook(project)
            await self._found(Hint(project.id, iid, note.id))
