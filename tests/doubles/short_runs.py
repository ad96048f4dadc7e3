"""Made-up K3 runs with one short sweep, and a fingerprint."""

from functools import cache

from k3repro.core.identity import identify
from tests.doubles import records
from tests.doubles.k3_runs import k3_run

_SWEEP = (
    "workloads.sweep.concurrency=[1, 8, 64]",
    "workloads.sweep.headline=[64, peak]",
    "workloads.sweep.also_repeat=[]",
    "workloads.sweep.repeats=3",
    *(f"workloads.{name}=null" for name in ("sweep-text", "sampled", "prefill", "prefill-32k")),
)


@cache
def short_run(system="mi355x", *overrides, sglang="0.5.23", **options):
    run = k3_run(system, *_SWEEP, *overrides, **options)
    engine = records.ENGINE.model_copy(update={"installed": {"sglang": sglang}})
    identity = identify(run.recipe, run.machine, engine, run.weights)
    return run.model_copy(update={"engine": engine, "identity": identity})


def with_cells(run, **changes):
    cells = tuple(cell.model_copy(update=changes) for cell in run.cells)
    return run.model_copy(update={"cells": cells})
