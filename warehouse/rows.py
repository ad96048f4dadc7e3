"""A run's record, flattened into rows of the warehouse's tables."""

from collections.abc import Iterator

from k3repro.core.cell_row import as_utc, cell_row
from k3repro.core.degradation import degradations, fallbacks_of, names
from k3repro.core.estimates import ESTIMATED, Point, points
from k3repro.core.likeness import counted_points
from k3repro.core.records import Provenance, RunRecord
from k3repro.core.trust import proofs
from k3repro.warehouse.load_rows import gain_rows, load_rows

Row = dict[str, object]


def table_rows(run: RunRecord) -> dict[str, list[Row]]:
    trusted = points(run)
    counted = counted_points(run) if run.origin == "imported" else trusted
    counted = [] if run.recipe.trial else counted
    tables: dict[str, list[Row]] = {
        "runs": [_run_row(run)],
        "cells": list(cell_rows(run)),
        "estimates": list(_estimate_rows(trusted)),
        "loads": list(load_rows(run, counted)),
        "gains": list(gain_rows(run, counted)),
        "skipped_cells": [{**c.key.model_dump(), "reason": c.reason} for c in run.skipped_cells],
        "checks": [check.model_dump() for check in run.checks],
        "gates": [vars(gate) | (vars(gate.cell) if gate.cell else {}) for gate in run.gates],
        "fixes": [fix.model_dump() for fix in run.fixes],
        "fallbacks": [one.model_dump() for one in fallbacks_of(run)],
        "profiles": [vars(one) | vars(time) for one in run.profiles for time in one.times],
        "crashes": [
            (vars(crash.cell) if crash.cell else {})
            | vars(crash)
            | {"crashed_at": as_utc(crash.at), "in_check": crash.check}
            for crash in run.crashes
        ],
    }
    if run.provenance:
        _blank_unknown(tables, run, run.provenance)
    return {name: [{"run_id": run.run_id, **row} for row in rows] for name, rows in tables.items()}


def _blank_unknown(tables: dict[str, list[Row]], run: RunRecord, provenance: Provenance) -> None:
    """Null, where another tool's file gave nothing and the record holds a placeholder."""
    tables["runs"][0] |= dict.fromkeys(provenance.unknown) | {"status": "imported"}
    for row, cell in zip(tables["cells"], run.cells, strict=True):
        row |= dict.fromkeys(provenance.unknown_in_cells[str(cell.key)])


def _run_row(run: RunRecord) -> Row:
    installed = run.engine.installed if run.engine else {}
    versions = run.engine.versions if run.engine else {}
    nodes = run.machine.nodes
    return {
        "started_at": as_utc(run.started_at),
        "finished_at": as_utc(run.finished_at),
        "status": run.status,
        "error": run.error,
        "origin": run.origin,
        "recipe": run.recipe.name,
        "team": run.recipe.team,
        "model": run.recipe.model.name,
        "model_revision": run.weights and run.weights.revision,
        "weights_sha256": run.weights and run.weights.sha256,
        "environment": run.recipe.environment.name,
        "runtime": run.engine and run.engine.runtime,
        "accelerator": run.machine.accelerator,
        "gpu_count": run.machine.gpu_count,
        "node_count": run.machine.node_count,
        "cpu_model": nodes[0].cpu_model if nodes else None,
        "sglang_version": installed.get("sglang"),
        "torch_version": installed.get("torch"),
        **{f"{name}_version": versions.get(name) for name in ("aiter", "rocm", "cuda")},
        "driver_version": next((gpu.driver for node in nodes for gpu in node.gpus), None),
        "image": run.engine and run.engine.image,
        "pinned": run.engine and run.engine.pinned,
        "draft_revision": run.draft_weights and run.draft_weights.revision,
        "k3repro_version": run.k3repro_version,
        "fingerprint": run.identity and run.identity.fingerprint,
        "series": run.identity and run.identity.series,
        "prompts_sha256": run.prompts_sha256,
        "rules_version": run.rules_version,
        "engine": run.engine_name,
        "engine_version": run.engine_name and installed.get(run.engine_name),
        "stated_gpus": run.recipe.stated_gpus,
        "search": run.recipe.trial and run.recipe.trial.search,
        "served_by": run.recipe.served_by,
    }


def cell_rows(run: RunRecord) -> Iterator[Row]:
    proved = proofs(run)
    for cell in run.cells:
        workload = run.recipe.workloads[cell.key.workload]
        leeway, proof = run.recipe.leeway(workload), proved.get(cell.launch)
        row = cell_row(cell, workload, run.machine, leeway, proof)
        yield row | {"degraded": names(degradations(run, [cell]))}


def _estimate_rows(found: list[Point]) -> Iterator[Row]:
    for point in found:
        launches = point.launches
        for metric in ESTIMATED:
            if estimate := point.estimate(metric):
                yield {
                    **vars(point.key),
                    "prompts": point.workload.prompts,
                    "metric": metric,
                    "mean": estimate.mean,
                    "low": estimate.low,
                    "high": estimate.high,
                    "repeats": estimate.n,
                    "launches": launches,
                    "scout": point.is_scout_only,
                    "peak": point.is_peak,
                    "most_within_slo": point.is_most_within_slo,
                    "degraded": point.degraded,
                    "lower_bound": point.is_lower_bound,
                    "trusted_by": point.trusted_by,
                    "inexact": point.inexact,
                }
