"""Who the bot is, which projects it serves, and under what policy."""

import asyncio
from collections import defaultdict
from datetime import timedelta

from bot.config import Config
from bot.gate.policy import Policy
from bot.keeper.events import Event
from bot.store import projects
from bot.store.projects import KnownProject
from bot.store.store import Store
from waits.core.times import Clock
from waits.sources.gitlab.client import GitLab
from waits.sources.gitlab.models import User

OVERLAP = timedelta(minutes=2)
"""How far before a project was first known, or last swept, comments are still looked for."""


class Roster:
    def __init__(self, gitlab: GitLab, store: Store, config: Config, clock: Clock) -> None:
        self.projects: dict[int, KnownProject] = {}
        self.me: User | None = None
        self._gitlab = gitlab
        self._store = store
        self._config = config
        self._now = clock
        self._confirmed: set[int] = set()
        self._asking: defaultdict[int | str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def load(self) -> None:
        for project in await self._store.run(projects.known):
            self.projects[project.id] = project
            if project.hooked_at:
                self._gitlab.hooked.update((str(project.id), project.path))

    async def identify(self) -> User:
        async with self._asking["me"]:
            self.me = self.me or await self._gitlab.me()
        return self.me

    def policy(self, path: str) -> Policy | None:
        """None for a project that the bot does not serve."""
        return self._config.policy_for(path)

    async def notice(self, event: Event) -> bool:
        """Note an authentic webhook, and tell whether it is from a project that is served."""
        project = self.projects.get(event.project_id)
        if not self.policy(project.path if project else event.path) and not self.policy(event.path):
            return False
        now = self._now()
        if project is None:
            project = await self.add(KnownProject(event.project_id, event.path, now - OVERLAP))
        if project.hooked_at is None:
            self._store.send(projects.amend, project.id, hooked_at=now)
        project.hooked_at = now
        self._gitlab.hooked.update((str(project.id), project.path))
        return True

    async def add(self, project: KnownProject) -> KnownProject:
        stored = await self._store.run(projects.remember, project)
        return self.projects.setdefault(project.id, stored)

    async def confirmed(self, id: int) -> KnownProject:
        """The project with the path that GitLab gives it: a payload must not pick the policy."""
        project = self.projects[id]
        async with self._asking[id]:
            if id not in self._confirmed:
                path = (await self._gitlab.project(id)).path.lower()
                if path != project.path:
                    await self._store.run(projects.amend, id, path=path)
                    project.path = path
                self._confirmed.add(id)
        return project
