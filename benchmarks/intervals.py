"""What the real schedule's intervals hold, and what stopping early saves, in seeded simulations.

`python -m benchmarks.intervals [RUNS]` exits with 1 if a target is missed.
"""

import sys
from collections.abc import Iterator
from statistics import fmean

from tests.doubles.coverage import CURVES, FIXED, ROUNDED, coverage, until_known
from tests.doubles.k3_runs import FIVE_REPEATS, k3_run, minutes_and_claims

LEAST_COVERAGE = 0.93
MOST_SHARE_OF_TIME = 0.73
_SHOWN = ("c=1", "c=24", "c=64", "peak", "within the pools", "best", "lower bound", "beaten")


def coverage_misses(runs: int) -> Iterator[str]:
    print(f"| True curve | Repeats | Noise | {' | '.join(_SHOWN)} |")
    for seed, (name, curve) in enumerate(CURVES.items()):
        cases = [("until known", until_known(curve), noise) for noise in (0.01, 0.02, 0.03)]
        for label, procedure, noise in [*cases, ("5", FIXED, 0.03)]:
            shares = coverage(curve, runs, seed, noise, procedure)
            shown = " | ".join(f"{shares[what]:.1%}" for what in _SHOWN)
            print(f"| {name} | {label} | {noise:.0%} | {shown} |", flush=True)
            # An interval is of one level, and cannot speak for a neighbour that noise hides.
            held = _SHOWN[:4] if name == ROUNDED else _SHOWN[:5]
            if shares["beaten"] or min(shares[what] for what in held) < LEAST_COVERAGE:
                yield f"{name}, repeats {label}, at {noise:.0%} noise"


def time_misses(runs: int) -> Iterator[str]:
    print("\n| wafer-mi355x at 1% noise | Repeats | Minutes in cells | Verdicts decided |")
    for name, decline in (("slower past its peaks", 0.15), ("flat past its peaks", 0)):
        sides = []
        for label, overrides in (("5, and whole scouts", FIVE_REPEATS), ("as shipped", ())):
            found = [
                minutes_and_claims(
                    k3_run(
                        "mi355x", *overrides, noise=0.01, seed=n, decline=decline, by_agenda=True
                    )
                )
                for n in range(runs)
            ]
            minutes, decided = map(fmean, zip(*found, strict=True))
            print(f"| {name} | {label} | {minutes:.1f} | {decided:.2f} |", flush=True)
            sides.append((minutes, decided))
        # The target is for Wafer's peaks. A plateau has more levels that may be the peak.
        if (decline and minutes > MOST_SHARE_OF_TIME * sides[0][0]) or decided < sides[0][1]:
            yield f"wafer-mi355x, {name}"


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    misses = [*coverage_misses(count), *time_misses(max(1, count // 40))]
    sys.exit("Missed: " + "; ".join(misses) if misses else 0)
