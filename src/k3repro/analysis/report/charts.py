"""What a chart shows. `templates/charts.js` draws it, and knows nothing of what it means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from k3repro.analysis.table import NOTHING, Table, figure
from k3repro.core.statistics import Interval


@dataclass(frozen=True)
class Axis:
    title: str
    scale: Literal["linear", "log", "date", "category"] = "linear"


@dataclass(frozen=True)
class Mark:
    x: Interval | float | str
    """Text on an axis of categories, or of ISO dates."""
    y: Interval | float
    note: str = ""
    hollow: bool = False


@dataclass(frozen=True)
class Series:
    name: str
    marks: Sequence[Mark]
    colour: int | None = None
    """A place in the palette. None is grey."""
    shape: int = 0
    published: bool = False


@dataclass(frozen=True)
class Rule:
    """A dotted line across the chart, with its name on it."""

    name: str
    axis: Literal["x", "y"]
    at: float | str
    colour: int | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    """Lines. Where `x` holds categories, they are bars that lie on their side, and stack."""
    rules: Sequence[Rule] = ()

    def table(self) -> Table:
        """The same figures, for a reader who has no JavaScript or wants the digits."""
        rows = [
            [series.name, _shown(mark.x), _shown(mark.y), mark.note or NOTHING]
            for series in self.series
            for mark in series.marks
        ]
        for rule in self.rules:
            at = [_shown(rule.at) if rule.axis == axis else NOTHING for axis in "xy"]
            rows.append([rule.name, *at, NOTHING])
        return Table("", ["", self.x.title, self.y.title, "note"], rows).without_empty_columns()


def _shown(value: Interval | float | str) -> str:
    if isinstance(value, Interval):
        reach = "" if value.low is None else f" ({figure(value.low)} to {figure(value.high)})"
        return figure(value.mean) + reach
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else figure(value)
