"""Figures, their targets, and how they are printed."""

import math
import os
import platform
import re
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

COLUMNS = ("Case", "Figure", "pinmerge", "Beside", "Ratio", "Target", "Holds")


@dataclass
class Row:
    """One figure. Its ratio is `value` over the number in `beside`."""

    name: str
    value: float
    unit: str = "s"
    _: KW_ONLY
    beside: tuple[str, float | str] | None = None
    at_most: float | None = None
    at_least: float | None = None
    ratio_at_most: float | None = None

    @property
    def ratio(self):
        comparable = self.beside and not isinstance(self.beside[1], str)
        return self.value / self.beside[1] if comparable else None

    def cells(self):
        beside = f"{self.beside[0]}: {self._show(self.beside[1])}" if self.beside else ""
        ratio = "" if self.ratio is None else _times(self.ratio)
        target, holds = self._judge()
        verdict = {True: "yes", False: "**no**", None: ""}[holds]
        return self.name, self._show(self.value), beside, ratio, target, verdict

    def _judge(self):
        if self.at_most is not None:
            return f"≤ {self._show(self.at_most)}", self.value <= self.at_most
        if self.at_least is not None:
            return f"≥ {self._show(self.at_least)}", self.value >= self.at_least
        if self.ratio_at_most is not None:
            return f"ratio ≤ {_times(self.ratio_at_most)}", self.ratio <= self.ratio_at_most
        return "", None

    def _show(self, value):
        if isinstance(value, str):
            return value
        if self.unit == "s" and abs(value) < 1:
            return f"{_number(value * 1000)} ms"
        return f"{_number(value)} {self.unit}".strip()


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _times(ratio):
    return f"1/{_number(1 / ratio)}" if 0 < ratio < 0.2 else _number(ratio)


def percentile(samples, rank):
    """By nearest rank, so it is always one of the samples."""
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]


def line(*cells):
    return f"| {' | '.join([*cells, *[''] * (len(COLUMNS) - len(cells))])} |"


HEAD = f"{line(*COLUMNS)}\n|{'---|' * len(COLUMNS)}"


def hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, Linux, Python {platform.python_version()}; "
        f"load average {os.getloadavg()[1]:.1f}"
    )
