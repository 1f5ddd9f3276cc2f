"""A request whose merge has landed, and whose plan is still running."""

from bot.keeper.desk import Desk
from bot.logs import log
from bot.plans.plan import landed
from bot.store.requests import Request
from waits.core.engine import Wait
from waits.core.verdict import Pending, Stop, Verdict, ok, unexpected
from waits.sources.gitlab.models import MergeRequest


class Sequel:
    """Stands in for the request's `Attempt`. Its plan runs on while comments are being read."""

    call_in_flight = None

    def __init__(self, desk: Desk, request: Request, hints: set[int]) -> None:
        self.request = request
        left = (request.deadline - desk.now()).total_seconds()
        self.wait = Wait(left, report=self._report, clock=desk.now, shares=True)
        self._desk = desk
        self._hints = hints
        self._verdict: Verdict | None = None
        self._running = desk.tasks.start(self._follow())

    async def run(self) -> Verdict | None:
        """None if comments have to be read before it goes on."""
        while not (self._verdict or self._hints):
            self.wait.signal.take()
            await self.wait.signal.wait(None)
        return self._verdict

    async def give_up(self, verdict: Verdict, mr: MergeRequest) -> Verdict:
        self.wait.stop(verdict)
        await self._running
        return self._verdict or verdict

    def ended(self, verdict: Verdict) -> Request:
        return self._desk.ledger.restate(self.request, verdict)

    def land(self) -> None:
        pass

    async def _follow(self) -> None:
        request, desk = self.request, self._desk
        merged = ok(sha=request.sha, merge_commit=request.line["merge_commit"])
        try:
            plan = desk.config.plan(request.options["then"])
            passed = request.line.get("steps", ())
            verdict = await plan.follow(merged, self.wait, desk.sources, request.project, passed)
        except Stop as stop:
            verdict = landed(merged, stop.verdict)
        except Exception as exception:
            log.exception("request %d: unexpected failure", request.id)
            verdict = landed(merged, unexpected(exception))
        self._verdict = verdict
        self.wait.signal.set()

    def _report(self, state: Pending) -> None:
        self.request = self._desk.ledger.restate(self.request, state)
        self._desk.ledger.note(self.request)
