"""The rules that only the bot applies: they are about a comment and its author."""

from collections.abc import Iterable

from bot.gate.rights import Standing
from waits.conditions.merge_rules.head import target_changed
from waits.core.verdict import Verdict, denied
from waits.sources.gitlab.models import MergeRequest, Note


def retargeted(mr: MergeRequest, notes: Iterable[Note], since: int) -> Verdict | None:
    """Catches a change that came before the bot first read the MR, or has been undone since."""
    for note in notes:
        # Also "deleted the `x` branch. This merge request now targets the `y` branch".
        says_so = note.body.startswith("changed target branch") or (
            note.body.startswith("deleted the `") and "now targets" in note.body
        )
        if note.system and note.id > since and says_so:
            return target_changed(mr)
    return None


def standing_refusal(standing: Standing, username: str, mr: MergeRequest) -> Verdict | None:
    if standing.may_merge(mr.target_branch):
        return None
    message = f"{username} may not merge into {mr.target_branch}; ask someone who may."
    return denied("not_allowed", message)
