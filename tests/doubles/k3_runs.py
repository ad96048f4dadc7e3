"""Made-up runs of the Wafer recipes, with speeds near the published ones."""

import math
import random
from datetime import timedelta

from k3repro.analysis.forecast import expected_speeds, output_tok_s
from k3repro.core.records import FixRecord, GateRecord, GpuRecord, MachineRecord
from k3repro.environments.loader import load_recipe
from k3repro.warehouse.cell_file import write_cell
from k3repro.warehouse.folder import RunFolder
from tests.doubles import records
from tests.doubles.simulated import simulated_run


def k3_run(system="mi355x", *overrides, speed=lambda key: 1.0, noise=0.005, day=0, seed=0):
    """`speed(key)` scales a cell. Past its peak, an arm slows down."""
    recipe, generator = load_recipe(f"wafer-{system}", overrides), random.Random(seed)
    if recipe.expected.plain is None:  # Another deployment inherits no speeds.
        recipe = recipe.model_copy(update={"expected": load_recipe(f"wafer-{system}").expected})

    def measure(key):
        speeds, workload = expected_speeds(recipe, key.arm), recipe.workloads[key.workload]
        factor = speed(key) * generator.gauss(1, noise)
        past_peak = max(0, math.log2(key.concurrency / speeds.peak_concurrency))
        rate = output_tok_s(speeds, key.concurrency) * factor * (1 - 0.15 * past_peak)
        prefill_rate = speeds.prefill_tok_s * factor
        ttft_ms = 1000 * workload.input_tokens / prefill_rate * (1 + key.concurrency) / 2
        accept = {"random": 7.1, "text": 2.6}[workload.prompts]
        decodes = workload.output_tokens > 1
        return {
            "output_tok_s": rate if decodes else 1000 / ttft_ms,
            "steady_output_tok_s": rate if decodes else 1000 / ttft_ms,
            "stream_tok_s": rate / key.concurrency if decodes else None,
            "tpot_p50_ms": 1000 * key.concurrency / rate if decodes else None,
            "ttft_p50_ms": ttft_ms,
            "ttft_p99_ms": 2 * ttft_ms,
            "prefill_tok_s": prefill_rate if key.concurrency == 1 else None,
            "accept_length": accept if decodes and recipe.speculates(key.arm) else None,
        }

    run, started_at = simulated_run(recipe, measure), records.NOW + timedelta(days=day)
    accelerator = recipe.hardware.accelerator
    node = records.NODE.model_copy(update={"gpus": (GpuRecord(name=accelerator),) * 8})
    update = {
        "run_id": f"{started_at:%Y%m%d-%H%M%S}-{system}{seed}",
        "started_at": started_at,
        "machine": MachineRecord(
            accelerator=accelerator,
            gpu_count=8 * recipe.nodes,
            node_count=recipe.nodes,
            nodes=(node,) * recipe.nodes,
        ),
        "weights": records.WEIGHTS.model_copy(update={"vocab_size": 163840}),
        "checks": tuple(records.check(arm=arm) for arm in recipe.arms),
        "gates": tuple(
            GateRecord(name="error-rate", cell=c.key, outcome="passed") for c in run.cells
        ),
        "fixes": tuple(
            FixRecord(arm=arm, launch=1, name=fix, state="applied", hash="0", calls=9, evidence="")
            for arm, spec in recipe.arms.items()
            for fix in spec.fixes
        ),
    }
    return run.model_copy(update=update)


def store(home, run):
    """Its request files are placeholders, which do not give its metrics."""
    folder = RunFolder(home / "runs" / run.run_id)
    for cell in run.cells:
        write_cell(folder.cell_path(cell.key), run.run_id, cell, [records.request()])
    folder.write(run)
    folder.seal()
    return folder
