"""What the checks catch, and how often they cry wolf: `python -m benchmarks.detection FOLDER`.

FOLDER keeps the evidence, so a second run needs no server. The exit status is 1 if a target of
docs/method/checks.md is missed.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks import detection_simulated
from benchmarks.detection_evidence import CHECK, gather
from benchmarks.detection_tables import MOST_FALSE_ALARMS, POWER, RUNS, print_table
from k3repro.tasks.check.compare import typical
from k3repro.tasks.check.judge import judge, position_row
from k3repro.tasks.check.limits import limits_for
from k3repro.tasks.check.scoring import pass_of
from tests.doubles.resampling import (
    BASELINE,
    BLOCK_TOKENS,
    DECODED,
    SAMPLED,
    UNCALIBRATED,
    Pool,
    calibrations,
    ratios,
    two_arm_alarms,
)

RESAMPLES = 1000
EXACT_KL = 1e-9
COUNTS = (32, 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096)
REQUIRED = (
    *("4-bit-weights", "wrong-layer", "heads-cut-wrongly", "no-renormalisation", "top-k-ignored"),
    *("greedy-fallback", "wrong-temperature", "accepts-everything", "swapped", "large-batches"),
    *("late-drift", "late-stall"),
)
# Its KL is four times Kimi K3's own noise, which is no gross error.
NEEDS_CALIBRATION = "late-drift"
# They depend on the place in an answer, so a block has every place once.
BY_ANSWER = ("swapped", "late-drift", "late-stall")


def as_tokens(steps):
    """What a server that refuses logprobs would have shown of the same greedy answers."""
    return [
        replace(step, transcript=step.transcript.model_copy(update={"logprobs": None}))
        for step in steps
        if step.is_generated
    ]


def tokens_needed(rng, name, pool, references):
    """The smallest count from which on the resamples fail often enough."""
    needed, most = None, SAMPLED if "sampled" in name else DECODED
    for count in reversed([count for count in COUNTS if pool.least <= count <= most]):
        if (ratios(name, pool.draw(rng, count, RESAMPLES), references) > 1).mean() < POWER:
            break
        needed = count
    return needed


def detection(rng, lab, references):
    rows, met = [], True
    for fault, (evidence, steps) in lab.faulty.items():
        block = len(steps) // len(evidence.transcripts) if fault in BY_ANSWER else BLOCK_TOKENS
        views = {evidence.name: steps}
        if evidence.name.startswith("logits-decode"):
            views[evidence.name.replace("logits-decode", "tokens-greedy")] = as_tokens(steps)
        for name, seen in views.items():
            pool = Pool(seen, block)
            needed = [
                tokens_needed(rng, name, pool, limits)
                for limits in (references[:RESAMPLES], [UNCALIBRATED] * RESAMPLES)
            ]
            test = judge(seen, limits_for(CHECK, pass_of(name), evidence.setup, None)).deciding
            cells = [f"{count:,}" if count else "missed" for count in needed]
            rows.append(
                [
                    fault.removesuffix(" tokens"),
                    name,
                    f"{len(seen):,}",
                    test.metric,
                    f"{test.observed:.2g}",
                    *cells,
                ]
            )
            if fault in REQUIRED and name == evidence.name:
                met &= all(needed[:1] if fault == NEEDS_CALIBRATION else needed)
    print_table(["Fault", "Check", "Drawn", "Statistic", "Value", "Calibrated", "Ceiling"], rows)
    return met


def honest_passes(bfloat16, float32, calibrated):
    """The product's own verdicts, with no resampling."""
    rows, met = [], True
    for lab, reference in ((float32, float32.reference), (bfloat16, calibrated)):
        for label, (evidence, steps) in lab.honest.items():
            limits = limits_for(CHECK, pass_of(evidence.name), evidence.setup, reference)
            found = judge(steps, limits)
            kls = [row.kl for row in found.rows if row.kl is not None]
            figures = [f"{figure(kls):.2g}" if kls else "" for figure in (fmean, typical)]
            failed = found.failed or evidence.wrong
            verdict = "FAILED" if failed else f"{found.deciding.ratio:.2f}"
            served = f"{evidence.setup.dtype}, {lab.server.dtype}"
            rows.append([served, label, limits.source, f"{len(steps):,}", *figures, verdict])
            met &= not failed
    head = ["Served, expected", "Pass", "Limits", "Positions", "Mean KL", "Typical KL"]
    print_table([*head, "Share of the limit"], rows)
    return met


def honest_pools(lab, prefix=""):
    """By check. One that was not drawn takes the positions of its nearest kin."""
    steps = {
        label.removeprefix(prefix): found
        for label, (_, found) in lab.honest.items()
        if label.startswith(prefix)
    }
    pools = {
        name: Pool(steps.get(name.removeprefix("logits-")) or steps[kin])
        for name in BASELINE
        for kin in ["prefill" if "prefill" in name else "decode"]
    }
    decoded = (steps.get(label, []) for label in ("decode", "decode-load", "long"))
    pools["tokens-greedy"] = Pool([step for found in decoded for step in as_tokens(found)])
    pools["tokens-sampled"] = Pool(steps["verifier"] + steps.get("sampled", []))
    return pools


def inexact_prefill(lab):
    """A prompt that is chunked as in the capture repeats exactly. In another launch, none may."""
    pool = Pool([step for step in lab.honest["prefill"][1] if position_row(step).kl > EXACT_KL])
    return {"logits-prefill": pool, "logits-prefill-load": pool}


def false_alarms(rng, bfloat16, float32):
    rows, met = [], True
    own, across = honest_pools(bfloat16), honest_pools(float32, "bfloat16 ")
    for against, calibrating, pools in (
        ("itself", own, own),
        ("itself, with no exact prefill", own, own | inexact_prefill(bfloat16)),
        ("float32", across, across),
    ):
        for limits, references in (
            ("calibrated", recalibrated(rng, calibrating, RUNS)),
            ("ceiling", [UNCALIBRATED] * RUNS),
        ):
            alarms = two_arm_alarms(partial(drawn, rng, pools), references)
            anywhere = np.any([*alarms.values()], axis=0)
            raising = ", ".join(name for name, raised in alarms.items() if raised.any())
            rows.append([against, limits, f"{anywhere.sum():,} of {RUNS:,}", raising])
            met &= anywhere.mean() <= MOST_FALSE_ALARMS
    print_table(["bfloat16 against", "Limits", "Runs with an alarm", "Raised by"], rows)
    return met


def drawn(rng, pools, name, count):
    return pools[name].draw(rng, count, RUNS)


def recalibrated(rng, pools, runs):
    return calibrations({name: pools[name].draw(rng, n, runs) for name, n in BASELINE.items()})


def main(folder):
    bfloat16, float32 = gather(folder)
    rng = np.random.default_rng(0)
    met = [
        detection(rng, bfloat16, recalibrated(rng, honest_pools(bfloat16), RESAMPLES)),
        honest_passes(bfloat16, float32, bfloat16.calibrated()),
        false_alarms(rng, bfloat16, float32),
        detection_simulated.main(),
    ]
    return all(met)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(0 if main(Path(sys.argv[1])) else "A target was missed.")
