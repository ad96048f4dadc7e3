"""Intervals from few repeats. Pure functions."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, linear_regression, stdev
from typing import Literal

CONFIDENCE = 0.95

Bound = Literal["lower", "upper", "unknown"]
"""What a figure is of the truth, if it rests on a peak that was not reached."""

BETWEEN_LAUNCHES = 0.02
"""Repeats on one server cannot show how launches differ. That is taken to reach this far."""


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

    def within(self, least: float = 0, most: float = math.inf) -> "Interval":
        """Without what the quantity cannot be. A speed or a time is never below zero."""
        if self.low is None or self.high is None:
            return self
        low, high = max(self.low, min(least, self.mean)), min(self.high, max(most, self.mean))
        return Interval(self.mean, low, high, self.n)


@functools.cache
def t_quantile(degrees: float, among: int = 1) -> float:
    """How many standard errors the interval reaches to either side.

    For a mean that was picked as the best `among` several, Bonferroni's correction applies.
    """
    from scipy.special import stdtrit  # It takes longer to import than most commands to run.

    return float(stdtrit(degrees, 1 - (1 - CONFIDENCE) / 2 / among))


def mean_interval(values: Sequence[float], least_reach: float = 0) -> Interval:
    """Student's interval. The values must be independent, as repeats are and requests are not.

    It reaches at least `least_reach` to either side, as a share of the mean.
    """
    mean, n = fmean(values), len(values)
    if n < 2:
        return Interval(mean, None, None, n)
    reach = t_quantile(n - 1) * _standard_error(values, least_reach)
    return Interval(mean, mean - reach, mean + reach, n)


def ratio_interval(
    above: Sequence[float],
    below: Sequence[float],
    least_reaches: Sequence[float] = (0, 0),
    among: int = 1,
) -> Interval:
    """Of two positive means, with the doubt of both: Welch's interval, on their logarithms."""
    ratio, n = fmean(above) / fmean(below), min(len(above), len(below))
    if n < 2:
        return Interval(ratio, None, None, n)
    sides = [
        ((_standard_error(side, least_reach) / fmean(side)) ** 2, len(side))
        for side, least_reach in zip((above, below), least_reaches, strict=True)
    ]
    total = sum(part for part, _ in sides)
    if not total:
        return Interval(ratio, ratio, ratio, n)
    degrees = total**2 / sum(part**2 / (count - 1) for part, count in sides)
    factor = math.exp(min(50, t_quantile(round(degrees, 1), among) * math.sqrt(total)))
    return Interval(ratio, ratio / factor, ratio * factor, n)


def ratio_bound(above_is_lower_bound: bool, below_is_lower_bound: bool) -> Bound | None:
    if above_is_lower_bound:
        return "unknown" if below_is_lower_bound else "lower"
    return "upper" if below_is_lower_bound else None


def slope_interval(xs: Sequence[float], ys: Sequence[float]) -> Interval:
    """The least-squares slope through at least two points."""
    (slope, intercept), n = linear_regression(xs, ys), len(xs)
    if n < 3:
        return Interval(slope, None, None, n)
    squares = math.fsum((y - slope * x - intercept) ** 2 for x, y in zip(xs, ys, strict=True))
    reach = t_quantile(n - 2) * math.sqrt(squares / (n - 2) / (n - 1)) / stdev(xs)
    return Interval(slope, slope - reach, slope + reach, n)


def _standard_error(values: Sequence[float], least_reach: float) -> float:
    least = least_reach * abs(fmean(values)) / t_quantile(len(values) - 1)
    return max(least, math.sqrt(_variance(values) / len(values)))


def _variance(values: Sequence[float]) -> float:
    """The standard library's works in fractions, which is slow."""
    mean = fmean(values)
    return math.fsum([(value - mean) ** 2 for value in values]) / (len(values) - 1)
