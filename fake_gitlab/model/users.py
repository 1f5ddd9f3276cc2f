"""Users, roles, and the rules that protect branches."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self


class Role(IntEnum):
    NOBODY = 0
    MINIMAL = 5
    GUEST = 10
    PLANNER = 15
    REPORTER = 20
    DEVELOPER = 30
    MAINTAINER = 40
    OWNER = 50
    ADMIN = 60


@dataclass(eq=False)
class User:
    id: int
    username: str
    token: str = field(repr=False)
    state: str = "active"
    scopes: list[str] = field(default_factory=lambda: ["api"])
    revoked: bool = False


@dataclass(frozen=True)
class Access:
    """Who may do one thing to a protected branch: a role and those above it, or named users."""

    role: Role = Role.NOBODY
    usernames: tuple[str, ...] = ()

    @classmethod
    def of(cls, who: str | Sequence[str | User]) -> Self:
        if isinstance(who, str):
            return cls(Role[who.upper()])
        return cls(usernames=tuple(u if isinstance(u, str) else u.username for u in who))

    def admits(self, username: str, role: Role) -> bool:
        return username in self.usernames or Role.NOBODY < self.role <= role


@dataclass(frozen=True)
class Protection:
    id: int
    name: str
    merge: Access
    push: Access

    def covers(self, branch: str) -> bool:
        pattern = ".*".join(map(re.escape, self.name.split("*")))
        return re.fullmatch(pattern, branch) is not None
