"""The rules that only the bot applies: they are about a comment and its author."""

import re
from collections.abc import Iterable

from bot.gate.rights import Standing
from waits.conditions.merge_rules.head import target_changed
from waits.core.verdict import Verdict, denied
from waits.sources.gitlab.models import MergeRequest, Note

_RETARGET = re.compile(
    r"changed target branch(?: from `(.+)` to `)?|deleted the `(.+)` branch\..* now targets"
)


def former_target(notes: Iterable[Note], since: int) -> str | None:
    """The branch that the first retarget after note `since` left: "" if GitLab does not say."""
    for note in notes:
        if note.system and note.id > since and (found := _RETARGET.match(note.body)):
            return found[1] or found[2] or ""
    return None


def retargeted(mr: MergeRequest, notes: Iterable[Note], since: int) -> Verdict | None:
    """Catches a change that came before the bot first read the MR, or has been undone since."""
    return None if former_target(notes, since) is None else target_changed(mr)


def standing_refusal(standing: Standing, username: str, mr: MergeRequest) -> Verdict | None:
    if standing.may_merge(mr.target_branch):
        return None
    message = f"{username} may not merge into {mr.target_branch}; ask someone who may."
    return denied("not_allowed", message)
