"""A table of text, and the one way in which figures are written into it."""

import math
from dataclasses import dataclass

from k3repro.core.statistics import Interval

NOTHING = "-"


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]

    def without_empty_columns(self) -> "Table":
        kept = [n for n in range(len(self.columns)) if any(row[n] != NOTHING for row in self.rows)]
        head, *rows = ([row[n] for n in kept] for row in (self.columns, *self.rows))
        return Table(self.title, head, rows)


def figure(value: float | None) -> str:
    return NOTHING if value is None else f"{value:,.{_decimals(value)}f}"


def with_interval(estimate: Interval | None, scale: float = 1) -> str:
    if estimate is None:
        return NOTHING
    mean, reach = estimate.mean * scale, estimate.half_width
    return figure(mean) + ("" if reach is None else f" ± {reach * scale:,.{_decimals(mean)}f}")


def _decimals(value: float) -> int:
    """At least three significant digits."""
    if not value or not math.isfinite(value):
        return 0
    return min(6, max(1, 2 - math.floor(math.log10(abs(value)))))


def marked(arm: str, degraded: str | None) -> str:
    """An arm's name, as it stands beside a figure."""
    return f"{arm} (DEGRADED)" if degraded else arm
