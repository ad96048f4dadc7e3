"""Intervals from few repeats. Pure functions."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, linear_regression, stdev

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval. One value alone has none."""

    mean: float
    low: float | None
    high: float | None
    n: int

    @property
    def half_width(self) -> float | None:
        return None if self.low is None or self.high is None else (self.high - self.low) / 2

    @property
    def excludes_zero(self) -> bool:
        return self.half_width is not None and abs(self.mean) > self.half_width


@functools.cache
def t_quantile(degrees: float) -> float:
    """How many standard errors the interval reaches to either side."""
    from scipy.special import stdtrit  # It takes longer to import than most commands to run.

    return float(stdtrit(degrees, (1 + CONFIDENCE) / 2))


def mean_interval(values: Sequence[float]) -> Interval:
    """Student's interval. The values must be independent, as repeats are and requests are not."""
    mean, n = fmean(values), len(values)
    if n < 2:
        return Interval(mean, None, None, n)
    reach = t_quantile(n - 1) * math.sqrt(_variance(values) / n)
    return Interval(mean, mean - reach, mean + reach, n)


def ratio_interval(above: Sequence[float], below: Sequence[float]) -> Interval:
    """Of two positive means, with the doubt of both: Welch's interval, on their logarithms."""
    ratio, n = fmean(above) / fmean(below), min(len(above), len(below))
    if n < 2:
        return Interval(ratio, None, None, n)
    sides = [(_variance(side) / fmean(side) ** 2 / len(side), len(side)) for side in (above, below)]
    total = sum(part for part, _ in sides)
    if not total:
        return Interval(ratio, ratio, ratio, n)
    degrees = total**2 / sum(part**2 / (count - 1) for part, count in sides)
    factor = math.exp(min(50, t_quantile(round(degrees, 1)) * math.sqrt(total)))
    return Interval(ratio, ratio / factor, ratio * factor, n)


def slope_interval(xs: Sequence[float], ys: Sequence[float]) -> Interval:
    """The least-squares slope through at least two points."""
    (slope, intercept), n = linear_regression(xs, ys), len(xs)
    if n < 3:
        return Interval(slope, None, None, n)
    squares = math.fsum((y - slope * x - intercept) ** 2 for x, y in zip(xs, ys, strict=True))
    reach = t_quantile(n - 2) * math.sqrt(squares / (n - 2) / (n - 1)) / stdev(xs)
    return Interval(slope, slope - reach, slope + reach, n)


def _variance(values: Sequence[float]) -> float:
    """The standard library's works in fractions, which is slow."""
    mean = fmean(values)
    return math.fsum([(value - mean) ** 2 for value in values]) / (len(values) - 1)
