"""Whom GitLab itself would let merge into a branch."""

from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import Self

from waits.core.engine import together
from waits.sources.gitlab.api import Api, route
from waits.sources.gitlab.models import Json
from waits.sources.http import Refused


class Role(IntEnum):
    NOBODY = 0
    GUEST = 10
    PLANNER = 15
    REPORTER = 20
    DEVELOPER = 30
    MAINTAINER = 40
    OWNER = 50


@dataclass(frozen=True, slots=True)
class Access:
    """One entry of a protection: a user, a group, or a role and all above it."""

    level: int = Role.NOBODY
    user_id: int | None = None
    group_id: int | None = None

    @classmethod
    def parse(cls, data: Json) -> Self:
        # An entry for someone or something in particular has a level too, which means nothing.
        particular = any(map(data.get, ("user_id", "group_id", "member_role_id", "deploy_key_id")))
        level = Role.NOBODY if particular else data.get("access_level") or Role.NOBODY
        return cls(level, data.get("user_id"), data.get("group_id"))


@dataclass(frozen=True, slots=True)
class Protection:
    name: str
    merge: tuple[Access, ...]
    push: tuple[Access, ...]

    @classmethod
    def parse(cls, data: Json) -> Self:
        merge, push = (data.get(f"{verb}_access_levels") or () for verb in ("merge", "push"))
        return cls(data["name"], tuple(map(Access.parse, merge)), tuple(map(Access.parse, push)))


@dataclass(frozen=True, slots=True)
class Standing:
    """One user's place in one project."""

    user_id: int
    level: int
    """Zero for anyone who is not an active member."""
    protections: tuple[Protection, ...]
    groups: frozenset[int] = frozenset()
    is_blocked: bool = False
    """A member who is not active. Of those who are no members, the project tells nothing."""

    def may_merge(self, branch: str) -> bool:
        rules = [rule for rule in self.protections if covers(rule.name, branch)]
        # Whoever may push may merge, and of all the rules that match the most permissive wins.
        entries = (access for rule in rules for access in rule.merge + rule.push)
        return self.level >= Role.DEVELOPER and (not rules or any(map(self._admits, entries)))

    def _admits(self, access: Access) -> bool:
        named = access.user_id == self.user_id or access.group_id in self.groups
        return named or Role.NOBODY < access.level <= self.level


def covers(pattern: str, branch: str) -> bool:
    """GitLab's wildcards: only `*` is special, and it matches slashes too."""
    return fnmatchcase(branch, pattern.replace("[", "[[]").replace("?", "[?]"))


async def read_standing(api: Api, project: int, user_id: int) -> Standing:
    level, protections = await together(
        api.find(route(project, "members", "all", user_id), active_level),
        api.list(route(project, "protected_branches"), Protection.parse),
    )
    named = {access.group_id for rule in protections for access in rule.merge + rule.push}
    groups = [group for group in named if group] if level else []
    memberships = await together(*(_is_in_group(api, group, user_id) for group in groups))
    own = frozenset(group for group, member in zip(groups, memberships, strict=True) if member)
    return Standing(user_id, level or Role.NOBODY, tuple(protections), own, level == Role.NOBODY)


async def _is_in_group(api: Api, group: int, user_id: int) -> bool:
    try:
        level = await api.get(f"groups/{int(group)}/members/{user_id}", active_level)
    except Refused:  # not a member, or a group that the bot cannot see
        return False
    return level >= Role.DEVELOPER


def active_level(member: Json) -> int:
    active = member.get("state") == "active" and member.get("membership_state") != "awaiting"
    return int(member["access_level"]) if active else Role.NOBODY
