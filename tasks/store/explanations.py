"""Explaining a home's stored runs."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from k3repro.analysis.explain.explanation import Explanation, explain
from k3repro.analysis.verdicts.publications import load_publications
from k3repro.core.cell_records import CellRecord
from k3repro.core.records import RunRecord
from k3repro.warehouse.folder import RunFolder
from k3repro.warehouse.telemetry_file import read_samples


def explain_run(home: Path, run: RunRecord, arm: str | None = None) -> Explanation:
    folder = RunFolder(home / "runs" / run.run_id)

    def clocks(cell: CellRecord) -> dict[tuple[int, int], float]:
        readings = defaultdict(list)
        for sample in read_samples(folder.telemetry_path(cell.key)) if cell.samples else ():
            is_inside = 0 <= sample.time_s <= (cell.metrics.duration_s or 0)
            if sample.gpu is not None and sample.clock_mhz and is_inside:
                readings[sample.node, sample.gpu].append(sample.clock_mhz)
        return {gpu: fmean(values) for gpu, values in readings.items()}

    publications = load_publications(home, strict=False)
    with folder.blamed():
        return explain(run, publications, clocks, arm)
