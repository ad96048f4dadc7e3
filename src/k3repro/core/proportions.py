"""Intervals and tests for shares of right answers. Pure functions."""

import math
from statistics import NormalDist

from k3repro.core.statistics import CONFIDENCE

_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    centre, scale = successes + _Z**2 / 2, trials + _Z**2
    reach = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    return (
        (centre - reach) / scale if successes else 0.0,
        (centre + reach) / scale if successes < trials else 1.0,
    )


def paired_interval(gained: int, lost: int, pairs: int) -> tuple[float, float]:
    """Of (gained - lost) / pairs. Agresti and Min's (2005), sound even when few pairs differ."""
    total, net = pairs + 2, gained - lost
    reach = _Z * math.sqrt(gained + lost + 1 - net**2 / total)
    return max(-1.0, (net - reach) / total), min(1.0, (net + reach) / total)


def most_losses(differing: int, false_alarm_rate: float) -> int:
    """How many of the pairs that differ may be losses, by McNemar's exact test, one-sided."""
    losses, ways, tail, outcomes = differing, 1, 1, 2**differing
    while tail / outcomes <= false_alarm_rate:
        ways = ways * losses // (differing - losses + 1)
        losses, tail = losses - 1, tail + ways
    return losses
