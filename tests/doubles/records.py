"""Small, honest records for tests to spoil."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

from k3repro.core.cell_records import CellRecord, RequestRecord
from k3repro.core.check_records import CheckRecord
from k3repro.core.metrics import cell_metrics
from k3repro.core.records import (
    EngineRecord,
    GateRecord,
    MachineRecord,
    NodeRecord,
    RunRecord,
    WeightsRecord,
)
from k3repro.core.trust import with_trust
from k3repro.core.workloads import CellKey
from k3repro.environments.loading.loader import load_recipe
from k3repro.warehouse.cell_file import write_cell
from k3repro.warehouse.folder import RunFolder

NOW = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
NODE = NodeRecord(cpu_model="Toy", cpu_cores=2, memory_gib=8)
MACHINE = MachineRecord(accelerator="CPU", gpu_count=0, node_count=1, nodes=(NODE,))
ENGINE = EngineRecord(
    runtime="venv",
    python="3.11.0",
    plugin_sha256="0" * 64,
    installed={"sglang": "0.5.23", "torch": "2.13.0"},
    locked={"sglang": "0.5.23", "torch": "2.13.0"},
)
WEIGHTS = WeightsRecord(
    path="/models/toy",
    revision=None,
    sha256="1" * 64,
    tokenizer_sha256="2" * 64,
    size_bytes=8,
    vocab_size=1000,
)


@cache
def recipe(*overrides):
    """Two cells of two requests, 10 tokens in and 4 out."""
    workload = "{input_tokens: 10, output_tokens: 4, concurrency: [1], repeats: 2}"
    return load_recipe("cpu-smoke", [f"workloads.sweep={workload}", *overrides])


def request(index=0, **changes):
    """One second long: the first token after 0.4 s, and one more every 0.2 s."""
    honest = RequestRecord(
        request_index=index,
        asked_input_tokens=10,
        asked_output_tokens=4,
        sent_s=float(index),
        finished_s=index + 1.0,
        input_tokens=10,
        cached_tokens=0,
        chunk_times_s=tuple(index + time_s for time_s in (0.4, 0.6, 0.8, 1.0)),
        chunk_tokens=(1, 1, 1, 1),
    )
    return replace(honest, **changes)


def cell(requests=None, arm="baseline", repeat=1, launch=1):
    return CellRecord(
        key=CellKey(arm=arm, workload="sweep", concurrency=1, repeat=repeat),
        launch=launch,
        started_at=NOW,
        prompts_sha256="3" * 64,
        metrics=cell_metrics([request(0), request(1)] if requests is None else requests),
    )


def check(outcome="passed", arm="baseline", launch=1):
    return CheckRecord(
        arm=arm,
        launch=launch,
        name="logits-prefill",
        outcome=outcome,
        metric="max_logprob_error",
        observed=0.5 if outcome == "failed" else 1e-5,
        limit=1e-3,
    )


def run(run_id="20260102-030405-aaaaaa", **changes):
    cells = changes.pop("cells", (cell(repeat=1), cell(repeat=2)))
    honest = RunRecord(
        run_id=run_id,
        k3repro_version="0",
        status="valid",
        started_at=NOW,
        recipe=recipe(),
        machine=MACHINE,
        engine=ENGINE,
        weights=WEIGHTS,
        cells=cells,
        checks=(check(),),
        gates=tuple(GateRecord(name="error-rate", cell=c.key, outcome="passed") for c in cells),
    )
    return with_trust(honest.model_copy(update=changes))


def stored(home, run_id="20260102-030405-aaaaaa", sealed=True, **changes):
    folder, record = RunFolder(home / "runs" / run_id), run(run_id, **changes)
    for one in record.cells:
        write_cell(folder.cell_path(one.key), run_id, one, [request(0), request(1)])
    folder.write(record)
    if sealed:
        folder.seal()
    return folder
