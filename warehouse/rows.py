"""A run's record, flattened into rows of the warehouse's tables."""

from datetime import UTC, datetime

from k3repro.core.records import CellRecord, RunRecord

Row = dict[str, object]


def table_rows(run: RunRecord) -> dict[str, list[Row]]:
    tables: dict[str, list[Row]] = {
        "runs": [_run_row(run)],
        "cells": [_cell_row(run, cell) for cell in run.cells],
        "skipped_cells": [{**c.key.model_dump(), "reason": c.reason} for c in run.skipped_cells],
        "checks": [check.model_dump() for check in run.checks],
        "gates": [
            gate.model_dump(exclude={"cell"}) | (gate.cell.model_dump() if gate.cell else {})
            for gate in run.gates
        ],
        "fixes": [fix.model_dump() for fix in run.fixes],
    }
    return {name: [{"run_id": run.run_id, **row} for row in rows] for name, rows in tables.items()}


def _run_row(run: RunRecord) -> Row:
    installed = run.engine.installed if run.engine else {}
    versions = run.engine.versions if run.engine else {}
    nodes = run.machine.nodes
    return {
        "started_at": _utc(run.started_at),
        "finished_at": _utc(run.finished_at),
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
    }


def _cell_row(run: RunRecord, cell: CellRecord) -> Row:
    workload = run.recipe.workloads[cell.key.workload]
    return {
        **cell.key.model_dump(),
        **cell.metrics.model_dump(),
        "launch": cell.launch,
        "started_at": _utc(cell.started_at),
        "input_tokens": workload.input_tokens,
        "output_tokens": workload.output_tokens,
        "temperature": workload.sampling.temperature,
        "trusted": cell.trusted,
        "excluded_by": cell.excluded_by,
        "prompts_sha256": cell.prompts_sha256,
    }


def _utc(moment: datetime | None) -> datetime | None:
    return moment and moment.astimezone(UTC).replace(tzinfo=None)
