"""One MR's commands, handled in order, and its one live request."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from functools import partial

from bot.gate.commands import Cancel, Command, Merge
from bot.gate.policy import Policy
from bot.gate.review import former_target, self_merge, shadowed, standing_refusal
from bot.gate.rights import read_standing
from bot.keeper.attempt import ACCEPTED, Attempt
from bot.keeper.comments import Comments
from bot.keeper.desk import Desk
from bot.keeper.sequel import Sequel
from bot.logs import log
from bot.store import inbox
from bot.store.requests import Request
from waits.core.engine import persist, together
from waits.core.times import MINUTE
from waits.core.verdict import NotYet, Pending, Stop, Verdict, cancelled, denied, invalid, ok
from waits.sources.gitlab.models import MergeRequest, Note
from waits.sources.gitlab.refs import Ref

_NOTHING_TO_CANCEL = invalid("nothing_to_cancel", "No request is waiting on this MR.")
_OVERTAKEN = cancelled("superseded", "A later command on this MR was read first.")
_NOT_SERVED = denied("not_served", "The bot no longer serves this project.")


class Worker:
    def __init__(self, desk: Desk, project_id: int, iid: int) -> None:
        self.live: Attempt | Sequel | None = None
        self._desk = desk
        self._project_id = project_id
        self._ref = Ref(str(project_id), "merge_requests", iid)
        self._comments = Comments(desk.gitlab, desk.store, desk.roster, self._ref)
        self._hints: set[int] = set()
        self._hinted_at: float | None = None

    def hint(self, note_id: int) -> None:
        self._hints.add(note_id)
        self._hinted_at = asyncio.get_running_loop().time()
        if self.live:
            self.live.wait.signal.set()

    def resume(self, request: Request) -> None:
        if request.stage == "landed":
            self.live = Sequel(self._desk, request, self._hints)
            return
        policy = self._desk.roster.policy(request.project)
        self.live = self._attempt(request, policy or Policy())
        # Thousands may be resumed at once, and must leave the budget to what happens now.
        self.live.wait.routine = True
        if policy is None:
            self.live.wait.stop(_NOT_SERVED)

    async def run(self) -> None:
        while self._hints or self.live:
            if self._hints:
                await persist(self._follow_hints)
            elif self.live and (verdict := await self.live.run()):
                request = self.live.request
                goes_on = verdict.ok and "then" in request.options and request.stage != "landed"
                await persist(partial(self._go_on if goes_on else self._finish, self.live, verdict))

    async def _go_on(self, live: Attempt | Sequel, merged: Verdict) -> None:
        state = Pending("starting", "The plan is starting.", {**merged.fields, "merged": True})
        request = replace(live.ended(merged), stage="landed")
        [request] = await self._desk.ledger.record(self._desk.ledger.restate(request, state))
        live.land()
        self.live = Sequel(self._desk, request, self._hints)

    async def _finish(
        self, live: Attempt | Sequel, verdict: Verdict, *others: Request
    ) -> list[Request]:
        saved = await self._desk.ledger.record(live.ended(verdict), *others)
        live.land()
        self.live = None
        return saved[1:]

    async def _follow_hints(self) -> None:
        hints, where = set(self._hints), f"project {self._project_id} !{self._ref.id}"
        try:
            await self._read_commands(hints)
        except NotYet:
            raise
        except Stop as stop:
            log.warning("%s: cannot read commands: %s", where, stop)
            if stop.verdict.reason != "not_found":
                raise NotYet(stop.verdict.reason, stop.verdict.message, MINUTE) from None
        except Exception:
            log.exception("%s: unexpected failure", where)
            raise NotYet("unreadable", "The comments cannot be read.", MINUTE) from None
        self._hints -= hints
        self._desk.store.send(inbox.clear, self._project_id, self._ref.id, hints)

    async def _read_commands(self, hints: set[int]) -> None:
        # The target is pinned from this reading. The gate lists the notes again, later, and so
        # cannot miss a change between the comment and now.
        listing, mr, project = await together(
            self._comments.read(including=hints),
            self._desk.gitlab.merge_request(self._ref),
            self._desk.roster.confirmed(self._project_id),
        )
        if former_target(listing.notes, since=0) is not None:
            # The MR may have been read before a retarget, and the notes after it.
            mr = await self._desk.gitlab.merge_request(self._ref)
        policy = self._desk.roster.policy(project.path)
        if policy is None:
            if self.live:
                self.live.wait.stop(_NOT_SERVED)
            return
        for note, command in listing.unhandled:
            last = note is listing.unhandled[-1][0]
            target = former_target(listing.notes, note.id) or mr.target_branch
            request = self._request(note, mr, project.path, target)
            await self._handle(request, command, mr, policy, last)
            (await self._comments.handled()).add(note.id)
            hints.add(note.id)

    async def _handle(
        self, request: Request, command: Command, mr: MergeRequest, policy: Policy, last: bool
    ) -> None:
        if isinstance(command, Verdict):
            await self._refuse(request, command)
        elif request.note_id < max(await self._comments.handled(), default=0):
            await self._refuse(request, _OVERTAKEN)
        elif isinstance(command, Cancel):
            await self._cancel(request, mr, policy)
        elif command.then and (unknown := self._desk.config.lacks_plan(command.then)):
            await self._refuse(request, unknown.adding(sha=command.sha))
        # The gate checks the requester too, so a command that affects no other is spared the wait.
        # A plan also runs for an MR that is merged already, where the gate checks nobody.
        elif (self.live or not last or command.then) and (
            refusal := await self._refusal(request, policy)
            or self_merge(policy, request.requester_id, mr)
        ):
            await self._refuse(request, shadowed(policy, refusal).adding(sha=command.sha))
        else:
            await self._accept(request, command, mr, policy)

    async def _refuse(self, request: Request, verdict: Verdict) -> None:
        await self._desk.ledger.record(self._desk.ledger.restate(request, verdict))

    async def _cancel(self, request: Request, mr: MergeRequest, policy: Policy) -> None:
        if self.live is None:
            return await self._refuse(request, _NOTHING_TO_CANCEL)
        own = request.requester_id == self.live.request.requester_id
        if not own and (refusal := await self._refusal(request, policy)):
            return await self._refuse(request, refusal)
        withdrawn = cancelled("withdrawn", f"{request.requester} withdrew the request.")
        verdict = await self.live.give_up(withdrawn, mr)
        done = ok(cancels=self.live.request.note_id)
        cancel = self._desk.ledger.restate(request, done, silent=True, options={"cancel": True})
        await self._finish(self.live, verdict, cancel)

    async def _accept(
        self, request: Request, command: Merge, mr: MergeRequest, policy: Policy
    ) -> None:
        options = {"wait_for_people": command.wait_for_people, "squash": command.squash}
        if policy.shadow:
            options["shadow"] = True
        timeout = min(command.timeout or policy.timeout, policy.timeout)
        request = self._desk.ledger.restate(
            request,
            ACCEPTED,
            silent=True,
            sha=command.sha,
            options={**options, "then": command.then} if command.then else options,
            deadline=request.asked_at + timedelta(seconds=timeout),
        )
        if self.live:
            newer = cancelled("superseded", f"A newer request by {request.requester} replaces it.")
            [request] = await self._finish(self.live, await self.live.give_up(newer, mr), request)
        else:
            [request] = await self._desk.ledger.record(request)
        self.live = self._attempt(request, policy)
        self.live.wait.signal.news_at = self._hinted_at

    async def _refusal(self, request: Request, policy: Policy) -> Verdict | None:
        gitlab = self._desk.gitlab
        try:
            standing, project = await together(
                read_standing(gitlab.api, self._project_id, request.requester_id),
                gitlab.project(self._project_id),
            )
        except Stop as stop:
            return stop.verdict
        return standing_refusal(policy, standing, request.requester, request.target, project)

    def _request(self, note: Note, mr: MergeRequest, path: str, target: str) -> Request:
        now = self._desk.now()
        return Request(
            project_id=self._project_id,
            project=path,
            iid=mr.iid,
            note_id=note.id,
            requester_id=note.author.id,
            requester=note.author.username,
            title=mr.title,
            url=mr.url,
            target=target,
            asked_at=note.created_at,
            accepted_at=now,
            deadline=now,
            changed_at=now,
        )

    def _attempt(self, request: Request, policy: Policy) -> Attempt:
        if request.options.get("shadow"):  # whoever asked was told that nothing would merge
            policy = policy.model_copy(update={"shadow": True})
        return Attempt(self._desk, request, policy, self._comments, self._hints)
