"""The checks at Kimi K3's published noise: `python -m benchmarks.detection_simulated`."""

import sys

import numpy as np

from benchmarks.detection_tables import MOST_FALSE_ALARMS, POWER, RUNS, print_table
from k3repro.engines.client import GREEDY
from k3repro.tasks.check.evidence import SAMPLINGS
from tests.doubles import k3_noise
from tests.doubles.resampling import DECODED, SAMPLED, UNCALIBRATED, Pool, ratios, two_arm_alarms

POOLED = 40_000
FEWER_RUNS = 2000
TIMES = (1, 2, 3, 10, 20)


def multiplied_kl(rng):
    rows, met = [], True
    for positions in (2048, DECODED):
        for limits, references in (
            ("calibrated", k3_noise.calibrated(rng, positions, FEWER_RUNS)),
            ("ceiling", [UNCALIBRATED] * FEWER_RUNS),
        ):
            shares = {n: k3_noise.failing_share(rng, positions, references, n) for n in TIMES}
            rows.append([f"{positions:,}", limits, *(f"{share:.1%}" for share in shares.values())])
            met &= shares[1] <= MOST_FALSE_ALARMS and (limits == "ceiling" or shares[3] >= POWER)
    print_table(["Positions", "Limits", *(f"{n} x KL" for n in TIMES)], rows)
    return met


def whole_runs(rng):
    def pool(samplings, **fault):
        drawn = (k3_noise.token_steps(rng, POOLED, sampling, **fault) for sampling in samplings)
        return Pool([step for steps in drawn for step in steps])

    def draw(name, count):
        if name in pools:
            return pools[name].draw(rng, count, RUNS)
        return k3_noise.logit_runs(rng, count, RUNS)

    pools = {"tokens-greedy": pool([GREEDY]), "tokens-sampled": pool(SAMPLINGS)}
    fallen_back, rows, met = pool(SAMPLINGS, falls_back=True), [], True
    for limits, references in (
        ("calibrated", k3_noise.calibrated(rng, DECODED, RUNS)),
        ("ceiling", [UNCALIBRATED] * RUNS),
    ):
        alarms = np.any([*two_arm_alarms(draw, references).values()], axis=0)
        caught = [
            (ratios("tokens-sampled", fallen_back.draw(rng, count, RUNS), references) > 1).mean()
            for count in (256, SAMPLED)
        ]
        rows.append([limits, f"{alarms.sum():,} of {RUNS:,}", *(f"{s:.1%}" for s in caught)])
        met &= alarms.mean() <= MOST_FALSE_ALARMS and caught[-1] >= POWER
    head = ["Limits", "Honest runs with an alarm", "Greedy caught in 256 tokens", f"In {SAMPLED:,}"]
    print_table(head, rows)
    return met


def main():
    rng = np.random.default_rng(0)
    return multiplied_kl(rng) & whole_runs(rng)


if __name__ == "__main__":
    sys.exit(0 if main() else "A target was missed.")
