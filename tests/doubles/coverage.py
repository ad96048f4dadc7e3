"""How often the intervals of the real procedure hold a known truth."""

import math
import random
from collections import Counter

from k3repro.core.estimates import points
from k3repro.core.statistics import ratio_interval
from tests.doubles.simulated import simulated_run, workload_recipe

LEVELS = [1, 2, 4, 8, 16, 24, 32, 48, 64, 80]
MOST_STREAMS = 128
"""What the server's pools hold."""
ROUNDED = "a peak at 48, 3% above its neighbours"
SATURATING = "rising by 5% a step where the pools end"
CURVES = {
    "flat from 24 on": lambda level: min(level, 24) * 40,
    "a clear peak at 48": lambda level: 1000 - 12 * abs(level - 48),
    ROUNDED: lambda level: 1000 - 1.9 * abs(level - 48),
    "rising to 96, above the listed levels": lambda level: 1000 - 8 * abs(level - 96),
    "still rising where the pools end": lambda level: 118 * level**0.5,
    SATURATING: lambda level: 1300 * level / (level + 24),
}
NOISE = 0.03
FIXED = "repeats: 5"


def until_known(curve):
    """As in the Wafer recipes. Both claims have the truth on an edge, where stopping misleads most."""
    claims = {1: curve(1) / 0.9, "peak": highest(curve) / 1.1}
    settle = ", ".join(f"{{arm: baseline, at: {at}, value: {n}}}" for at, n in claims.items())
    return f"scout_share: 0.5, repeats: {{settle: [{settle}]}}"


def highest(curve):
    """With no limit to the pools."""
    return max(map(curve, [*LEVELS, 96, 128, 192, 256]))


def coverage(curve, runs, seed=0, noise=NOISE, procedure=FIXED):
    """Shares of runs. `peak` is its interval against its level, and `best` against the curve's top.

    A lower bound holds the top if the top lies above its interval's lower end.
    """
    recipe = workload_recipe(
        f"{{concurrency: {LEVELS}, requests_per_stream: 4, headline: [1, 24, 64, peak], {procedure}}}"
    )
    workload, generator, counts = recipe.workloads["sweep"], random.Random(seed), Counter()

    held = max(map(curve, [*LEVELS, 96, MOST_STREAMS]))

    def measure(key):
        if key.concurrency > MOST_STREAMS:
            return None
        # Skewed, as times are, with a mean of exactly 1, and wider in a shorter cell.
        sigma = noise * math.sqrt(workload.requests_at(key.concurrency) / workload.requests_in(key))
        return {
            "output_tok_s": curve(key.concurrency)
            * generator.lognormvariate(-(sigma**2) / 2, sigma)
        }

    for _ in range(runs):
        found = points(simulated_run(recipe, measure, at_once=10))
        (peak,) = (point for point in found if point.is_peak)
        for point in found:
            if (level := point.key.concurrency) in (1, 24, 64):
                interval = point.estimate("output_tok_s")
                counts[f"c={level}"] += interval.low <= curve(level) <= interval.high
        interval, truth = peak.estimate("output_tok_s"), curve(peak.key.concurrency)
        counts["peak"] += interval.low <= truth <= interval.high
        high = math.inf if peak.is_lower_bound else interval.high
        counts["best"] += interval.low <= highest(curve) <= high
        counts["within the pools"] += interval.low <= highest(curve) and held <= high
        counts["lower bound"] += peak.is_lower_bound
        counts["beaten"] += any(_is_clearly_above(point, peak) for point in found)
        counts["peak over truth"] += interval.mean / truth
    return {name: count / runs for name, count in counts.items()}


def _is_clearly_above(point, peak):
    ratio = ratio_interval(point.values("output_tok_s"), peak.values("output_tok_s"))
    return (ratio.low or 0) > 1
