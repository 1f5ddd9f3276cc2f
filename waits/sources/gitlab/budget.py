"""One allowance for all calls to GitLab, and who goes first when it runs short."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from waits.core.engine import safety_probe
from waits.core.verdict import NotYet

chore: ContextVar[bool] = ContextVar("chore", default=False)
"""Set by a task whose calls are sweeps or replies: never urgent, never starved."""

_CHORES_SHARE = 0.2


@dataclass
class _Claim:
    calls: float
    granted: asyncio.Future[None]


@dataclass
class _Reservation:
    calls: float


_reservation: ContextVar[_Reservation | None] = ContextVar("reservation", default=None)


class Budget:
    """A token bucket that holds one minute of calls.

    Calls that follow an event go first, except that chores are sure of a fifth. Safety probes
    take only what the others leave, and never the lower half: that is kept for the next burst.
    """

    def __init__(self, per_minute: int | None) -> None:
        self._size = per_minute
        self._balance = float(per_minute or 0)
        self._loop = asyncio.get_running_loop()
        self._counted_at = self._held_until = self._loop.time()
        self._urgent: deque[_Claim] = deque()
        self._chores: deque[_Claim] = deque()
        self._routine: deque[_Claim] = deque()
        self._owed_to_chores = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def used(self) -> float:
        """The share of the bucket that is spent, from 0 to 1."""
        return min(1 - self._refill() / self._size, 1) if self._size else 0

    async def spend(self) -> None:
        """Wait until one call may go out."""
        if _reservation.get():
            self.charge()
        else:
            await self._claim(1)
        if (seconds := self._held_until - self._loop.time()) > 0:
            self._balance += 1
            raise NotYet("rate_limited", "GitLab is rate limiting.", seconds)

    def charge(self) -> None:
        """Count a call that goes out now, whatever the balance."""
        reservation = _reservation.get()
        if reservation and reservation.calls >= 1:
            reservation.calls -= 1
        else:
            self._balance = self._refill() - 1

    @asynccontextmanager
    async def reserve(self, calls: int) -> AsyncIterator[None]:
        """Wait once for about `calls`, so that none in the block goes stale behind another."""
        reservation = _Reservation(await self._claim(calls))
        token = _reservation.set(reservation)
        try:
            yield
        finally:
            _reservation.reset(token)
            self._balance += reservation.calls
            self._serve()

    def hold(self, seconds: float) -> None:
        """GitLab has asked everyone who uses this token to stay away."""
        self._held_until = max(self._held_until, self._loop.time() + seconds)

    async def _claim(self, calls: float) -> float:
        if not self._size:
            return calls
        claim = _Claim(min(calls, self._size / 2), self._loop.create_future())
        line = (
            self._chores if chore.get() else self._routine if safety_probe.get() else self._urgent
        )
        line.append(claim)
        self._serve()
        await claim.granted
        return claim.calls

    def _serve(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._size and (line := self._next_line()):
            claim = line[0]
            kept = self._size / 2 if line is self._routine else 0
            if (missing := claim.calls + kept - self._refill()) > 1e-6:
                self._timer = self._loop.call_later(missing * 60 / self._size + 1e-3, self._serve)
                return
            self._balance -= claim.calls
            if line is self._chores:
                self._owed_to_chores = max(self._owed_to_chores - claim.calls, 0)
            elif self._chores:
                self._owed_to_chores += claim.calls * _CHORES_SHARE / (1 - _CHORES_SHARE)
            line.popleft().granted.set_result(None)

    def _next_line(self) -> deque[_Claim] | None:
        lines = [self._urgent, self._chores, self._routine]
        if self._owed_to_chores >= 1:
            lines.insert(0, self._chores)
        for line in lines:
            while line and line[0].granted.cancelled():
                line.popleft()
            if line:
                return line
        return None

    def _refill(self) -> float:
        now, size = self._loop.time(), self._size or 0
        self._balance = min(self._balance + (now - self._counted_at) * size / 60, size)
        self._counted_at = now
        return self._balance
