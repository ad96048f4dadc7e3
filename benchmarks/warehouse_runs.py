"""Ten years of made-up nightly K3 runs, as sealed run folders."""

import hashlib
import json
import random
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate, product
from pathlib import Path

from k3repro.core.identity import identify
from k3repro.core.records import GateRecord, RunRecord
from k3repro.core.telemetry import Sample
from k3repro.warehouse.cell_file import write_cell
from k3repro.warehouse.folder import RunFolder
from k3repro.warehouse.telemetry_file import write_samples
from tests.doubles import records
from tests.doubles.k3_runs import k3_run

REQUESTS = 2000
SYSTEMS = ("mi355x", "b300", "b200")
VERSIONS = ("0.5.16", "0.5.17", "0.5.23")
TEAMS = ("north", "south")

_SWEEP = (
    "workloads.sweep.concurrency=[1, 64]",
    "workloads.sweep.headline=[1, 64]",
    "workloads.sweep.repeats=3",
    *(f"workloads.{name}=null" for name in ("sweep-text", "sampled", "prefill", "prefill-32k")),
)
_GATES_A_CELL = 8
_PACKAGES = {f"package-{n}": "1.0.0" for n in range(100)}


@dataclass(frozen=True)
class Template:
    """One stored run, whose bytes are copied under other ids."""

    run: RunRecord
    files: dict[str, bytes]

    def copy(self, home: Path, day: int) -> tuple[RunFolder, RunRecord]:
        started_at = records.NOW + timedelta(days=day)
        run_id = f"{started_at:%Y%m%d}{self.run.run_id[8:]}"
        run = self.run.model_copy(update={"run_id": run_id, "started_at": started_at})
        folder, ids = RunFolder(home / "runs" / run_id), (self.run.run_id.encode(), run_id.encode())
        files = {name: data.replace(*ids) for name, data in self.files.items()}
        files["run.json"] = run.model_dump_json(indent=1).encode()
        hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        files["manifest.json"] = json.dumps({"sha256": hashes}, indent=1).encode()
        for parent in {(folder.path / name).parent for name in files}:
            parent.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (folder.path / name).write_bytes(data)
        return folder, run


def templates(scratch: Path, events: int) -> list[Template]:
    """`events` is the number of timed chunks in each answer."""
    found = []
    for system in SYSTEMS:
        base = k3_run(system, *_SWEEP)
        base = base.model_copy(update={"run_id": f"{base.run_id[:16]}{system}"})
        files = _files(RunFolder(scratch / system), base, events)
        for version, team in product(VERSIONS, TEAMS):
            found.append(Template(_as_stored(base, version, team), files))
    return found


def _as_stored(run: RunRecord, version: str, team: str) -> RunRecord:
    installed = _PACKAGES | {"sglang": version}
    engine = records.ENGINE.model_copy(update={"installed": installed, "locked": installed})
    update = {
        "recipe": run.recipe.model_copy(update={"team": team}),
        "engine": engine,
        "identity": identify(run.recipe, run.machine, engine, run.weights),
        "cells": tuple(cell.model_copy(update={"samples": 1}) for cell in run.cells),
        "gates": tuple(
            GateRecord(name=f"gate-{n}", cell=cell.key, outcome="passed")
            for cell, n in product(run.cells, range(_GATES_A_CELL))
        ),
    }
    return run.model_copy(update=update)


def _files(folder: RunFolder, run: RunRecord, events: int) -> dict[str, bytes]:
    generator, cells = random.Random(0), run.cells
    for index, cell in enumerate(cells):
        requests = []
        for n in range(len(range(index, REQUESTS, len(cells)))):
            sent_s, *times_s = accumulate(generator.random() for _ in range(events + 1))
            times = {"sent_s": sent_s, "finished_s": times_s[-1] + generator.random()}
            chunks = {"chunk_times_s": tuple(times_s), "chunk_tokens": (400 // events,) * events}
            requests.append(records.request(n, **times, **chunks))
        write_cell(folder.cell_path(cell.key), run.run_id, cell, requests)
        samples = [
            Sample(time_s=float(time_s), node=0, gpu=gpu, power_w=generator.randrange(900, 1400))
            for time_s, gpu in product(range(20), range(8))
        ]
        write_samples(folder.telemetry_path(cell.key), run.run_id, cell.key, samples)
    folder.write(_as_stored(run, VERSIONS[0], TEAMS[0]))
    folder.seal()
    paths = folder.path.rglob("*.parquet")
    return {str(path.relative_to(folder.path)): path.read_bytes() for path in paths}
