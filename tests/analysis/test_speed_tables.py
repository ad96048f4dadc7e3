import random
from pathlib import Path

from k3repro.analysis.drift import drifts
from k3repro.analysis.summary import summarise
from tests.doubles.simulated import simulated_run, workload_recipe


def tables(run):
    summary = summarise(run, Path("run"))
    found = {
        table.title.split()[0].strip(","): [
            dict(zip(table.columns, row, strict=True)) for row in table.rows
        ]
        for table in summary.tables
    }
    return found, "\n".join(summary.notes)


def test_a_figure_stands_with_its_interval_its_prompts_and_its_accept_length():
    recipe = workload_recipe("{concurrency: [1, 8], headline: [peak], climb_to: 8, repeats: 5}")
    run = simulated_run(
        recipe,
        lambda key: {"output_tok_s": key.concurrency * 100 + key.repeat, "accept_length": 6.5},
    )
    found, notes = tables(run)
    shown = ("load", "prompts", "output tok/s", "accept length", "trusted")
    assert [[row[column] for column in shown] for row in found["Speed"]] == [
        ["c=1", "random", "100.0", "6.50", "scout"],
        ["c=8 (peak, a lower bound)", "random", "803.0 ± 2.0", "6.50", "5 of 5"],
    ]
    for note in ("holds within one launch", "did not reach its peak", "On random token ids"):
        assert note in notes


def test_a_prefill_has_its_time_and_its_rate():
    run = simulated_run(workload_recipe("{output_tokens: 1}"), lambda key: {})
    (row,) = tables(run)[0]["Prefill"]
    assert (row["tokens"], row["seconds"], row["tok/s"]) == ("10", "0.400 ± 0.000", "25.0 ± 0.0")


def test_a_diluted_cell_and_a_fruitless_search_are_named():
    recipe = workload_recipe("{concurrency: [1, 2], search: true, slo: {ttft_ms: 1}}")
    _, notes = tables(
        simulated_run(recipe, lambda key: {"steady_output_tok_s": 8, "slo_attainment": 0})
    )
    assert "ramp and drain dilute" in notes
    assert "confirmed no load that meets its SLO" in notes


def soak(seed, slowing=0.0, leak_gib=0.0, failing=0.0):
    """An hour in cells of a minute."""
    noise = random.Random(seed)

    def measure(key):
        hours = key.repeat / 60
        return {
            "duration_s": 60,
            "output_tok_s": 1000 * (1 - slowing * hours) * noise.gauss(1, 0.015),
            "error_rate": failing * hours,
            "power": {"gpu_memory_gib": 250 + leak_gib * hours + noise.gauss(0, 0.05)},
        }

    return simulated_run(workload_recipe("{soak_s: 3600, repeats: 1}"), measure)


def test_a_soak_finds_drift_in_speed_errors_and_memory():
    found, _ = tables(soak(0, slowing=0.05, leak_gib=1, failing=0.02))
    drifting = {row["metric"] for row in found["Drift"] if row["drifts"] == "yes"}
    assert drifting == {"output_tok_s", "error_rate", "gpu_memory_gib"}


def test_a_soak_that_is_resumed_near_its_end_still_shows_the_leak():
    cells = soak(0, leak_gib=1).cells
    cells = [*cells[:-1], cells[-1].model_copy(update={"launch": 2})]
    assert "gpu_memory_gib" in {d.metric for d in drifts(cells, cells) if d.per_hour.excludes_zero}


def test_a_steady_soak_seldom_shows_drift():
    runs = [soak(seed) for seed in range(20)]
    alarms = [d.per_hour.excludes_zero for run in runs for d in drifts(run.cells, run.cells)]
    assert len(alarms) == 80
    assert sum(alarms) <= 5


def test_a_peak_whose_rival_gave_no_figure_says_so():
    recipe = workload_recipe("{concurrency: [1, 8, 16], headline: [peak]}")
    run = simulated_run(recipe, lambda key: {"failed_requests": int(key.concurrency == 16)})
    assert "may do better than at c=1: c=16 gave no figure" in tables(run)[1]


def test_a_cell_that_its_errors_exclude_still_lowers_the_attainment():
    run = simulated_run(
        workload_recipe("{slo: {ttft_ms: 500}}"),
        lambda key: {"slo_attainment": 1 / key.repeat, "failed_requests": key.repeat - 1},
    )
    spoilt = run.cells[1].model_copy(update={"excluded_by": "gate error-rate failed"})
    (row,) = tables(run.model_copy(update={"cells": (run.cells[0], spoilt)}))[0]["Goodput"]
    assert row["% within SLO"] == "75.0"
