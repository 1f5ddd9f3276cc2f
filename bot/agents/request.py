"""Asking the bot by comment, and waiting for its answer through GitLab alone."""

import re
from dataclasses import dataclass, replace

from bot.agents.thread import Thread
from bot.gate.commands import Cancel, Merge
from bot.plans.plan import parse_plan_name
from waits.conditions.merge_rules.head import Head, HeadReader, judge_head
from waits.conditions.merge_rules.spec import MergeabilitySpec
from waits.core.engine import Wait, together
from waits.core.spec import Sources, option, parse_sha, reject, switch
from waits.core.times import parse_duration
from waits.core.verdict import NotYet, Pending, Result, Stop, Verdict, error
from waits.sources.gitlab.api import parsed
from waits.sources.gitlab.client import POSTING_TAKES, GitLab, at
from waits.sources.gitlab.models import Note, User
from waits.sources.gitlab.refs import Ref

SILENCE = 90.0
"""Seconds without a reply after which the bot is taken to be absent. It outlasts a sweep."""


def _parse_bot(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name := text.strip().removeprefix("@").lower()):
        raise ValueError("not a user name")
    return name


@dataclass(frozen=True, kw_only=True)
class Request(MergeabilitySpec):
    """Ask the bot, by comment, to merge the reviewed commit, and wait for its verdict.

    It needs no merge rights and no way to the bot but GitLab. It is safe to kill and to repeat: if
    it ends before the bot does, the verdict has "still_pending": true, and the same call goes on
    waiting for the same request.
    """

    example = "pinmerge request 'shop/api!12' --sha 4f2a9c1 --then prod --timeout 100s"

    sha: str | None = option("SHA", "the reviewed commit", parse_sha, default=None)
    cancel: bool = switch("withdraw the MR's waiting request instead")
    bot: str | None = option(
        "NAME", "read only this user's replies (default: PINMERGE_BOT)", _parse_bot, default=None
    )
    expires: float | None = option("D", "how long the bot waits", parse_duration, default=None)
    then: str | None = option("PLAN", "a plan to run afterwards", parse_plan_name, default=None)

    def __post_init__(self) -> None:
        if bool(self.sha) == self.cancel:
            reject("Give either --sha or --cancel.")

    async def run(self, wait: Wait, sources: Sources) -> Verdict:
        bot = self.bot or sources.environ.get("PINMERGE_BOT", "").strip().removeprefix("@").lower()
        command = (
            Merge(self.sha, self.expires, self.wait_for_people, then=self.then)
            if self.sha
            else Cancel()
        )
        asker = _Asker(wait, *self.locate(sources), command, bot or None)
        verdict: Verdict = await wait.repeat(asker.probe)
        if asker.heads.sha:
            verdict = replace(verdict, fields={"sha": asker.heads.sha, **verdict.fields})
        return verdict.adding(still_pending=True) if asker.still_pending else verdict


class _Asker:
    def __init__(
        self, wait: Wait, gitlab: GitLab, ref: Ref, command: Merge | Cancel, bot: str | None
    ) -> None:
        self.heads = HeadReader(gitlab, ref, command.sha if isinstance(command, Merge) else None)
        self.still_pending = False
        self._wait = wait
        self._gitlab = gitlab
        self._ref = ref
        self._command = command
        self._bot = bot
        self._me: User | None = None
        self._note: Note | None = None
        self._asked = 0.0
        self._open: set[int] = set()
        """For a cancel: the commands that had no verdict when it was made."""

    async def probe(self) -> Pending | Verdict:
        if self._note is None:
            return await self._ask()
        note = self._note
        oldest = min([note.id, *self._open])
        thread = Thread(
            await self._gitlab.notes(self._ref, lambda each: each.id <= oldest), self._bot
        )
        answers = thread.answers(note.id) + [
            answer
            for id in self._open
            for answer in thread.answers(id)
            if isinstance(answer, Verdict) and answer.result in (Result.CANCELLED, Result.OK)
        ]
        if isinstance(self._command, Merge) and self._command.then:
            # GitLab cannot confirm a plan's `ok`, so any other reply outweighs it.
            answers = [a for a in answers if not (isinstance(a, Verdict) and a.ok)] or answers
        for answer in answers:
            if isinstance(answer, Verdict) and (verdict := await self._believed(answer)):
                self.still_pending = False
                return verdict
        if pending := next((each for each in answers if isinstance(each, Pending)), None):
            return pending
        if (silence := self._wait.time() - self._asked) < SILENCE:
            return Pending("no_reply", "The bot has not replied yet.", due=SILENCE - silence)
        message = "No bot has replied in 90 s; check that it runs and serves this project."
        return error("bot_silent", message, note_id=note.id)

    async def _ask(self) -> Pending | Verdict:
        self._me = self._me or await self._gitlab.me()
        if self._me.username.lower() == self._bot:
            reject("That is the bot's own token, and it ignores itself; use pinmerge merge.")
        head, notes = await together(
            self.heads.read(), self._gitlab.notes(self._ref, lambda _: False)
        )
        thread, command = Thread(notes, self._bot), self._command
        if isinstance(command, Merge):
            command = replace(command, sha=head.reviewed)
        else:
            self._open = thread.unanswered()
        self._note = thread.live(command, self._me, self._wait.now(), SILENCE)
        if self._note is None:
            if verdict := self._foregone(head, thread):
                self.still_pending = False
                return verdict
            self._note = await self._post(command)
        self.still_pending, self._asked = True, self._wait.time()
        return Pending("no_reply", "The bot has not replied yet.", due=0.05)

    def _foregone(self, head: Head, thread: Thread) -> Verdict | None:
        """What needs no comment, so that a repeated call adds none."""
        if isinstance(self._command, Cancel):
            return thread.withdrawal()
        ended = judge_head(head)
        if isinstance(ended, Verdict) and not (ended.ok and self._command.then):
            return ended
        return None

    async def _post(self, command: Merge | Cancel) -> Note:
        self.still_pending = True
        try:
            body = {"body": command.comment()}
            response = await self._gitlab.api.send("POST", at(self._ref, "notes"), json=body)
            return parsed(response, Note.parse)
        except NotYet as trouble:
            # It may have been posted all the same. The next probe looks before it posts.
            state = trouble.pending
            raise NotYet(state.reason, state.message, max(state.hold, POSTING_TAKES)) from None
        except Stop:
            self.still_pending = False
            raise

    async def _believed(self, answer: Verdict) -> Verdict | None:
        """Anyone can write a comment, so `ok` counts only if GitLab shows the merge."""
        if not answer.ok:
            return answer
        head = await self.heads.read()
        ended = judge_head(head)
        if isinstance(ended, Verdict) and head.mr.state == "merged":
            return answer.adding(**ended.fields, sha=head.reviewed) if ended.ok else ended
        return None
