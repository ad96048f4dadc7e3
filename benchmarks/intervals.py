"""How often the 95% intervals hold the truth: `python -m benchmarks.intervals [RUNS]`."""

import sys

from tests.doubles.coverage import CURVES, coverage

if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 4000
    for name, curve in CURVES.items():
        shares = ", ".join(f"{what} {share:.1%}" for what, share in coverage(curve, runs).items())
        print(f"{name}: {shares}")
