"""How often the intervals of the real procedure hold a known truth."""

import random
from collections import Counter

from k3repro.core.estimates import points
from tests.doubles.simulated import simulated_run, workload_recipe

LEVELS = [1, 2, 4, 8, 16, 24, 32, 48, 64, 80]
CURVES = {
    "flat from 24 on": lambda level: min(level, 24) * 40,
    "a clear peak at 48": lambda level: 1000 - 12 * abs(level - 48),
    "a peak at 48, one deviation above its neighbours": lambda level: 1000 - 1.9 * abs(level - 48),
}
NOISE = 0.03


def coverage(curve, runs, seed=0):
    """Shares of runs. `best` is the peak's interval against the highest point of the curve."""
    workload = f"{{concurrency: {LEVELS}, headline: [1, 24, 64, peak], repeats: 5}}"
    recipe, generator, covered = workload_recipe(workload), random.Random(seed), Counter()
    best = max(map(curve, LEVELS))

    def measure(key):
        # Skewed, as times are, and with a mean of exactly 1.
        noise = generator.lognormvariate(-(NOISE**2) / 2, NOISE)
        return {"output_tok_s": curve(key.concurrency) * noise}

    for _ in range(runs):
        for point in points(simulated_run(recipe, measure)):
            found, level = point.estimate("output_tok_s"), point.key.concurrency
            if level in (1, 24, 64):
                covered[f"c={level}"] += found.low <= curve(level) <= found.high
            if point.is_peak:
                covered["peak"] += found.low <= curve(level) <= found.high
                covered["best"] += found.low <= best <= found.high
                covered["peak over truth"] += found.mean / curve(level)
    return {name: count / runs for name, count in covered.items()}
