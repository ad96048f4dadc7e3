"""Runs whose cells are drawn from a known truth, in the order that the real schedule asks for."""

from datetime import timedelta

from k3repro.core.records import CellRecord, PowerMetrics
from tests.doubles import records

_METRICS = records.cell().metrics


def workload_recipe(workload, *overrides):
    """One arm, and the one workload `sweep` with these keys, on a server without limits."""
    flags = "{context-length: null, max-total-tokens: null, max-running-requests: null}"
    return records.recipe(f"server.flags={flags}", f"workloads.sweep={workload}", *overrides)


def cell(key, elapsed_s=0.0, power=None, **metrics):
    return CellRecord(
        key=key,
        launch=1,
        started_at=records.NOW + timedelta(seconds=elapsed_s),
        prompts_sha256="3" * 64,
        metrics=_METRICS.model_copy(update=metrics),
        power=PowerMetrics(**power or {}),
        excluded_by=None,
    )


def with_cell(run, one):
    return run.model_copy(update={"cells": (*run.cells, one)})


def empty_run(recipe):
    return records.run(recipe=recipe, cells=())


def simulated_run(recipe, measure):
    """`measure(key)` gives a cell's metrics."""
    run, elapsed_s = empty_run(recipe), 0.0
    for arm in recipe.arm_order:
        while pending := run.pending_cells(arm):
            run = with_cell(run, cell(pending[0], elapsed_s, **measure(pending[0])))
            elapsed_s += run.cells[-1].metrics.duration_s
    return run
