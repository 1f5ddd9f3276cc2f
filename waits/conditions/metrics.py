import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import httpx

from waits.core.engine import Wait
from waits.core.spec import Sources, Spec, option, reject
from waits.core.times import parse_duration
from waits.core.verdict import NotYet, Pace, Pending, Verdict, invalid, ok
from waits.core.window import Window
from waits.sources.http import parse_url
from waits.sources.prometheus import Answer, Prometheus

FAILURE_PATIENCE = 5.0
"""Seconds for which a query may fail on its data, as on a series that is doubled for a moment."""

_TEXT = re.compile(
    r""" "(?:\\.|[^"\\])*+"? | '(?:\\.|[^'\\])*+'? | `[^`]*+`? | \#.* """, re.VERBOSE
)
_BOOL = re.compile(r"[<>=]\s*+bool\b", re.IGNORECASE)


def _parse_bound(text: str) -> float:
    try:
        if math.isfinite(bound := float(text)):
            return bound
    except ValueError:
        pass
    raise ValueError(f"{text[:40]!r} is not a number such as 0.05")


@dataclass(frozen=True, kw_only=True)
class Metrics(Spec):
    """A PromQL query is true for a whole window, which a range query then confirms.

    With --below or --above, every series has to satisfy the bound. Without, a scalar or a `bool`
    comparison is true when no value is zero, and any other query when it returns a series. An
    empty answer and NaN are never true. PROMETHEUS_TOKEN is sent as a bearer token.
    """

    example = "pinmerge wait metrics 'job:errors:ratio{job=\"web\"}' --below 0.01 --for 5m"

    target: str = option("QUERY", "a PromQL query")
    for_: float = option("D", "how long it has to stay true", parse_duration)
    below: float | None = option("X", "every value is less", _parse_bound, default=None)
    above: float | None = option("X", "every value is greater", _parse_bound, default=None)
    prometheus: httpx.URL | None = option(
        "URL", "default: PROMETHEUS_URL", parse_url, default=None, local=True
    )

    def __post_init__(self) -> None:
        if self.above is not None and self.below is not None and self.above >= self.below:
            reject("No value is both above --above and below --below.")

    async def run(self, wait: Wait, sources: Sources) -> Verdict:
        observer = _Observer(self, wait, Prometheus.of(sources, self.prometheus))
        if refusal := observer.window.too_long():
            return refusal
        return await wait.repeat(observer.probe)

    def objection(self, values: Sequence[float], scalar: bool) -> Pending | None:
        """Why these values, which are of one instant, are not true."""
        if not values:
            return Pending("no_data", "The query returns no series.")
        if any(map(math.isnan, values)):
            return Pending("not_a_number", "The query returns NaN.")
        if self.below is not None and max(values) >= self.below:
            return _false(f"A value is not below {self.below:g}.", max(values))
        if self.above is not None and min(values) <= self.above:
            return _false(f"A value is not above {self.above:g}.", min(values))
        # A plain comparison drops what is false, and what it keeps may well be zero.
        if self.below is None and self.above is None and 0 in values:
            is_boolean = scalar or _BOOL.search(_TEXT.sub("", self.target))
            return _false("A value is zero.", 0) if is_boolean else None
        return None

    def true_since(self, history: Answer, scalar: bool, end: float, step: float) -> float:
        """The start of the unbroken run of true steps up to `end`. A false one may be absent."""
        since = end
        for time, values in sorted(history.values.items(), reverse=True):
            if since - time > 1.5 * step or self.objection(values, scalar):
                break
            since = time
        return since


def _false(message: str, value: float) -> Pending:
    return Pending("not_true", message, {"value": value if math.isfinite(value) else str(value)})


class _Observer:
    def __init__(self, spec: Metrics, wait: Wait, prometheus: Prometheus) -> None:
        self.window = Window(wait, spec.for_)
        self._spec = spec
        self._wait = wait
        self._prometheus = prometheus
        self._failing_since = math.inf

    async def probe(self) -> Pending | Verdict:
        try:
            state = await self._judge()
        except NotYet as trouble:
            if trouble.pending.reason != "query_failed":
                raise  # the range query will cover the gap
            self._failing_since = min(self._failing_since, self._wait.time())
            state = self.window.broken(trouble.pending)
            lasting = self._wait.time() - self._failing_since >= FAILURE_PATIENCE
            if lasting or isinstance(state, Verdict):
                return invalid("bad_query", trouble.pending.message)
            return state
        self._failing_since = math.inf
        return state

    async def _judge(self) -> Pending | Verdict:
        spec, was_over = self._spec, self.window.is_over
        answer = await self._prometheus.query(spec.target)
        now, values = max(answer.values.items(), default=(0, []))
        if objection := spec.objection(values, answer.scalar):
            return self.window.broken(objection)
        if was_over:
            # Finer than any usual scrape interval, and within Prometheus's 11,000 points.
            steps = max(1, round(min(spec.for_ * 10, max(1000, spec.for_ / 5), 10_000)))
            step = max(math.floor(spec.for_ / steps * 1000), 1) / 1000
            start = now - math.floor(spec.for_ / step) * step
            history = await self._prometheus.query_range(spec.target, start, now, step)
            since = spec.true_since(history, answer.scalar, now, step)
            if since <= start + step / 2:
                warnings = sorted({*answer.warnings, *history.warnings})
                return ok(series=len(values), **({"warnings": warnings} if warnings else {}))
            self.window.restart(held_for=now - since)
        return self.window.holding("The query is true, and has to stay so.", Pace.POLLED)
