"""Runs whose every figure follows from their files, and ways to tamper with their bundles."""

import hashlib
import io
import json
import zipfile
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from k3repro.core.check_records import AnswerRecord, PositionRecord
from k3repro.core.records import GpuRecord, RunRecord
from k3repro.core.telemetry import Sample, power_metrics
from k3repro.expectations.outcome import gated
from k3repro.tasks.accuracy.verdicts import accuracy_verdict
from k3repro.tasks.check.scoring import row_figures
from k3repro.tasks.run.closing import seal
from k3repro.tasks.run.journal import Run
from k3repro.warehouse.folder import RunFolder
from tests.doubles import records

RUN_ID = "20260102-030405-aaaaaa"
CELL = "cells/baseline/sweep-c1-r1.parquet"


def open_run(home, *overrides, run_id=RUN_ID):
    """One GPU, one launch and two checks."""
    node = records.NODE.model_copy(update={"gpus": (GpuRecord(name="Toy"),)})
    settings = ("workloads.sweep.repeats=1", "checks.accuracy={floor: 0.5}", *overrides)
    record = RunRecord(
        run_id=run_id,
        k3repro_version="0",
        started_at=records.NOW,
        recipe=records.recipe(*settings),
        machine=records.MACHINE.model_copy(update={"gpu_count": 1, "nodes": (node,)}),
        engine=records.ENGINE,
        weights=records.WEIGHTS,
    )
    run = Run(RunFolder(home / "runs" / run_id), record, 0)
    run.is_open = True
    run.identify()
    run.add_launch("baseline", ["python"], {})
    rows = [PositionRecord("prose", n, 7, False, -1, 7, -1.00001, 7, 1e-9, 1e-5) for n in range(4)]
    figures = row_figures(rows) | {"rows_in": "check_positions"}
    run.add_check(records.check().model_copy(update=figures), rows)
    answers = [AnswerRecord(n, "4", "4" if n else "5", bool(n)) for n in range(20)]
    run.add_check(accuracy_verdict(answers, 0.5, "baseline", 1), answers)
    return run


def measure(run, repeat=1, **changes):
    requests = [records.request(0), replace(records.request(1), **changes)]
    samples = [Sample(n / 5, 0, 0, power_w=300.0 + n, memory_gib=9.0) for n in range(12)]
    update = {"power": power_metrics(samples, 2.01, 1), "samples": len(samples)}
    run.add_cell(records.cell(requests, repeat=repeat).model_copy(update=update), requests, samples)
    return run


def close(run, stopped_as=None):
    seal(run.folder, gated(run.record, run.folder, stopped_as))
    return run.folder


def files_of(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rezip(path, files, **index):
    """With its hashes redone."""
    own = {name: data for name, data in files.items() if name != "bundle.json"}
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in own.items()}
    index = json.loads(files["bundle.json"]) | {"sha256": hashes} | index
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (own | {"bundle.json": json.dumps(index)}).items():
            archive.writestr(name, data)
    return path


def edit_record(files, changes):
    """By dotted keys. The copy of the first cell's record in its file is made to agree."""
    record = json.loads(files["run.json"])
    for key, value in changes.items():
        *parents, last = (int(part) if part.isdigit() else part for part in key.split("."))
        owner = record
        for part in parents:
            owner = owner[part]
        owner[last] = value
    metadata = {"k3repro.cell": json.dumps(record["cells"][0])}
    cell = parquet(table_of(files[CELL]).replace_schema_metadata(metadata))
    return files | {"run.json": json.dumps(record).encode(), CELL: cell}


def edit_column(files, name, column, value):
    table = table_of(files[name])
    index = table.column_names.index(column)
    values = pa.array([value] * len(table), table.field(index).type)
    return files | {name: parquet(table.set_column(index, column, values))}


def table_of(data):
    return pq.ParquetFile(io.BytesIO(data)).read()


def parquet(table, **options):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()
