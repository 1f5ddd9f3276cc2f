"""A live request at the gate, with the bot as its overseer."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from bot.gate.approvals import approvers, read_approved_by
from bot.gate.gate import Gate
from bot.gate.judge import Reading, Review, Terms
from bot.gate.overseer import Overseer, Reviewer
from bot.gate.policy import Policy
from bot.gate.review import frozen, retargeted, self_merge, shadowed, standing_refusal, unapproved
from bot.gate.rights import read_standing
from bot.keeper.comments import Comments
from bot.keeper.desk import Desk
from bot.logs import log
from bot.plans.plan import landed
from bot.store.requests import Request
from waits.conditions.merge_rules.head import Head, HeadReader, judge_head
from waits.conditions.merge_rules.pipelines import receipt
from waits.core.engine import Wait, together
from waits.core.times import DAY
from waits.core.verdict import NotYet, Pending, Stop, Verdict, blocked, unexpected
from waits.sources.gitlab.models import MergeRequest, Project
from waits.sources.gitlab.refs import Ref

ACCEPTED = Pending("accepted", "The request has not been looked at yet.")

_MERGING = Pending("merging", "The merge call is going out.")
_PAUSED = Pending("paused", "Merges in this project are paused.")


class NewCommands(Exception):
    """A comment that may end this request has to be handled first."""


class Attempt(Overseer):
    overtime = DAY  # a request that may have merged ends only by reading the MR

    def __init__(
        self, desk: Desk, request: Request, policy: Policy, comments: Comments, hints: set[int]
    ) -> None:
        self.request = request
        self.call_in_flight: asyncio.Future[None] | None = None
        self._desk = desk
        self._policy = policy
        self._comments = comments
        self._hints = hints
        self._prompted_at: float | None = None
        """When the last event before the merge call came."""
        self._ref = Ref(str(request.project_id), "merge_requests", request.iid)

        left = (request.deadline - desk.now()).total_seconds()
        self.wait = Wait(left, report=self._report, clock=desk.now)
        self.wait.state = Pending(request.line["reason"], request.line["message"])
        self.gate = Gate(
            self.wait,
            desk.gitlab,
            self._ref,
            _terms(request, policy),
            overseer=self,
            lanes=desk.lanes,
            asked_at=request.asked_at,
            in_doubt=request.stage == "merging",
        )

    async def run(self) -> Verdict | None:
        """None if comments have to be read before it goes on."""
        try:
            verdict = await self.gate.run()
        except NewCommands:
            return None
        except Exception as exception:
            log.exception("request %d: unexpected failure", self.request.id)
            return await self.gate.conclude(unexpected(exception))
        if verdict.ok and self._prompted_at is not None:
            self._desk.meters.event_to_merge.observe(self.wait.time() - self._prompted_at)
        return shadowed(self._policy, verdict)

    async def give_up(self, verdict: Verdict, mr: MergeRequest) -> Verdict:
        """End with `verdict`, unless the MR has been merged and no webhook has told of it."""
        ended = await self._conclude(verdict, mr)
        return landed(ended, verdict) if ended.ok and "then" in self.request.options else ended

    async def _conclude(self, verdict: Verdict, mr: MergeRequest) -> Verdict:
        if mr.state == "merged":
            with suppress(Stop):
                head = await HeadReader(self._desk.gitlab, self._ref, self.gate.sha).read()
                if isinstance(ended := judge_head(head, self.request.target), Verdict):
                    return ended.adding(sha=head.reviewed)
        return await self.gate.conclude(verdict)

    def attend(self) -> None:
        self.land()
        if self._hints:
            raise NewCommands

    async def read(self) -> Reviewer:
        request, policy, gitlab = self.request, self._policy, self._desk.gitlab
        for_approvals = (
            (read_approved_by(gitlab.api, self._ref), gitlab.versions(self._ref))
            if policy.approvals
            else ()
        )
        listing, standing, *approvals = await together(
            self._comments.read(including=[request.note_id], everything=bool(policy.approvals)),
            read_standing(gitlab.api, request.project_id, request.requester_id),
            *for_approvals,
        )
        self._hints.update(note.id for note, _ in listing.unhandled)
        self.attend()

        def review(head: Head, project: Project) -> Review:
            mr, names = head.mr, []
            if approvals and head.is_open_at_reviewed:
                names = approvers(mr, approvals[0], approvals[1], listing.notes)
            refusal = (
                retargeted(mr, listing.notes, request.note_id)
                or self._moved(project)
                or standing_refusal(policy, standing, request.requester, mr.target_branch, project)
                or self_merge(policy, request.requester_id, mr)
            )
            return Review(refusal, unapproved(policy, names), tuple(names))

        return review

    def hold(self, now: datetime, left: float) -> Pending | Verdict | None:
        pace = self._desk.gitlab.pace(self.request.project_id)
        freeze = frozen(self._policy, now, left, pace)
        if self._desk.roster.projects[self.request.project_id].paused and not isinstance(
            freeze, Verdict
        ):
            return replace(_PAUSED, pace=pace)
        return freeze

    async def commit(self, reading: Reading) -> None:
        if self._desk.closing:
            raise NotYet("restarting", "The bot is shutting down, and will go on afterwards.")
        self.call_in_flight = asyncio.get_running_loop().create_future()
        merging = self._desk.ledger.restate(
            self.request,
            _MERGING,
            silent=True,
            stage="merging",
            sha=reading.head.reviewed,
            evidence=self._evidence(reading),
        )
        if not await self._desk.ledger.record_unless_paused(merging):
            self._desk.roster.projects[merging.project_id].paused = True
            raise NotYet(_PAUSED.reason, _PAUSED.message)
        self.request, self.wait.state = merging, _MERGING
        self._prompted_at = self.wait.signal.news_at
        if self._hints:
            self.attend()

    def ended(self, verdict: Verdict) -> Request:
        """The request with its verdict, not yet recorded."""
        merged_by_us = verdict.ok and self.request.stage == "merging"
        evidence = self.request.evidence if merged_by_us else self._evidence(self.gate.reading)
        ledger = self._desk.ledger
        return ledger.restate(self.request, verdict, sha=self.gate.sha, evidence=evidence)

    def land(self) -> None:
        """Nothing is in flight any more that a shutdown would have to wait for."""
        if self.call_in_flight:
            self.call_in_flight.set_result(None)
            self.call_in_flight = None

    def _moved(self, project: Project) -> Verdict | None:
        """The settings name projects by path, so a rename must not shed a policy."""
        path = project.path.lower()
        if path == self.request.project or self._desk.roster.policy(path) == self._policy:
            return None
        message = (
            f"The project has moved from {self.request.project} to {path}, which changes its"
            " policy; name the new path in the bot's settings, and ask again."
        )
        return blocked("project_moved", message)

    def _evidence(self, reading: Reading | None) -> dict[str, object]:
        pipelines = reading.checks.pipelines if reading and reading.checks else ()
        return {
            "pipelines": list(map(receipt, pipelines)),
            "approvers": list(reading.review.approvers) if reading else [],
            "policy": self._policy.model_dump(mode="json"),
        }

    def _report(self, state: Pending) -> None:
        self.request = self._desk.ledger.restate(self.request, state, sha=self.gate.sha)
        self._desk.ledger.note(self.request)


def _terms(request: Request, policy: Policy) -> Terms:
    return Terms(
        sha=request.sha or "",
        target=request.target,
        ci=policy.ci,
        wait_for_people=policy.wait_for_people or request.options.get("wait_for_people", False),
        bypass_train=policy.merge_train == "bypass",
        dry_run=policy.shadow,
        squash=request.options.get("squash", False),
    )
