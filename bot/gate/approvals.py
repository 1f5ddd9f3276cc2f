"""Who has approved this very commit. GitLab's free tier keeps approvals across pushes."""

import re
from itertools import takewhile

from waits.core.verdict import NotYet
from waits.sources.gitlab.api import Api
from waits.sources.gitlab.client import at
from waits.sources.gitlab.models import Json, MergeRequest, Note, User, Version
from waits.sources.gitlab.refs import Ref

_APPROVED = "approved this merge request"


async def read_approved_by(api: Api, mr: Ref) -> list[User]:
    def parse(data: Json) -> list[User]:
        return [User.parse(each["user"]) for each in data.get("approved_by") or ()]

    return await api.get(at(mr, "approvals"), parse)


def approvers(
    mr: MergeRequest, approved_by: list[User], versions: list[Version], notes: list[Note]
) -> list[str]:
    """Those, besides the author, whose approval came after the head last became the head."""
    # A retarget adds a version with the same head.
    current = list(takewhile(lambda version: version.head == mr.head, versions))
    if not current:
        raise NotYet("head_not_registered", "The MR has changed while it was being read.")
    system = [note for note in notes if note.system]
    pushes = (note.id for note in system if re.match(r"added \d+ commit", note.body))
    # Where the two times are equal, the order of the notes decides.
    became_head = current[-1].created_at, max(pushes, default=0)
    latest = {note.author.id: note for note in system if note.body.strip() == _APPROVED}
    return [
        user.username
        for user in approved_by
        if user.id != mr.author_id
        and (note := latest.get(user.id))
        and (note.created_at, note.id) > became_head
    ]
