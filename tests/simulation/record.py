"""What happened, as the fake GitLab saw it. Nothing here asks the bot or uses its code."""

import asyncio
import re
from collections import defaultdict
from dataclasses import dataclass

from fake_gitlab.model.notes import Note
from tests.harness import merge_calls, replies

COMMAND = re.compile(r"@pinmerge /merge (\w+)(.*)")


@dataclass(frozen=True)
class Snapshot:
    """An MR, from `time` until its next snapshot."""

    time: float
    state: str
    head: str
    target: str
    draft: bool
    ci: dict[str, set[str]]
    """For each head so far, the statuses of its newest pipeline of each kind."""
    rights: dict[str, set[str]]
    """For each target so far, who may merge into it."""
    last_note: int

    @property
    def allowed(self):
        return self.rights[self.target]


@dataclass(frozen=True)
class Command:
    note: Note
    sha: str | None
    """In full. None for a cancel."""
    options: str
    since: list[Snapshot]
    """From the comment on."""
    answers: list[dict]

    @property
    def by(self):
        return self.note.author

    @property
    def time(self):
        return self.since[0].time

    @property
    def target(self):
        return self.since[0].target

    def between(self, start, end):
        first = max((i for i, each in enumerate(self.since) if each.time < start), default=0)
        return [each for each in self.since[first:] if each.time <= end]

    def __str__(self):
        return f"{self.by}'s comment {self.note.id} on !{self.note.mr.iid}"


class Record:
    """The fake keeps its merges, comments and calls. This adds what it overwrites."""

    def __init__(self, gitlab):
        self.gitlab = gitlab
        self._snapshots = defaultdict(list)

    @property
    def mrs(self):
        return list(self.gitlab.project.merge_requests.values())

    def snap(self):
        now = asyncio.get_running_loop().time()
        for mr in self.mrs:
            ci = {each.head: _statuses(mr, each.head) for each in mr.versions}
            earlier = self._snapshots[mr][-1].rights if self._snapshots[mr] else ()
            rights = {
                target: {user for user in self.gitlab.users if mr.project.may_merge(user, target)}
                for target in {*earlier, mr.target_branch}
            }
            last_note = max((note.id for note in mr.notes), default=0)
            self._snapshots[mr].append(
                Snapshot(now, mr.state, mr.head, mr.target_branch, mr.draft, ci, rights, last_note)
            )

    def commands(self, mr):
        found, lines = [], replies(mr)
        for note in mr.notes:
            if note.author != "pinmerge" and (words := COMMAND.fullmatch(note.body)):
                sha = None if words[1] == "cancel" else self.gitlab.commits.expand(words[1]).sha
                since = [each for each in self._snapshots[mr] if each.last_note >= note.id]
                answers = [line for line in lines if line["note_id"] == note.id]
                found.append(Command(note, sha, words[2], since, answers))
        return found

    def bots_merges(self):
        """Each with the time at which its call reached GitLab."""
        for call in merge_calls(self.gitlab):
            for merge in self.gitlab.merges:
                if call.status == 200 and call.path.endswith(f"/{merge.mr.iid}/merge"):
                    yield merge, call.time


def _statuses(mr, sha):
    oldest_first = sorted(mr.pipelines, key=lambda pipeline: pipeline.id)
    newest = {each.mr is None: each.status for each in oldest_first if each.is_for(sha)}
    return set(newest.values())
