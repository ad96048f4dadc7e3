"""The closing summary of a run, for the terminal and for Prefect alike."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import get_args

from k3repro.core.records import CellRecord, CheckRecord, Outcome, RunRecord
from k3repro.core.trust import failures

_SHOWN_FAILURES = 12
_METRICS = {
    "output tok/s": "output_tok_s",
    "TTFT p50 ms": "ttft_p50_ms",
    "TPOT p50 ms": "tpot_p50_ms",
}


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Summary:
    heading: list[str]
    tables: list[Table]
    notes: list[str]


def summarise(run: RunRecord, folder: Path) -> Summary:
    tables = [_throughput(run), _checks(run), _gates(run)]
    return Summary(
        heading=[f"Run {run.run_id}: {run.status}", _setting(run)],
        tables=[table for table in tables if table.rows],
        notes=[*_notes(run), f"Stored in {folder}"],
    )


def _setting(run: RunRecord) -> str:
    machine = run.machine
    hardware = (
        f"{machine.gpu_count} x {machine.accelerator}"
        if machine.gpu_count
        else f"{machine.cpu_cores} cores of {machine.cpu_model}"
    )
    engine = f", SGLang {run.engine.installed.get('sglang', 'unknown')}" if run.engine else ""
    return f"{run.recipe.name}: {run.recipe.model.name} on {hardware}{engine}"


def _throughput(run: RunRecord) -> Table:
    """An excluded cell adds nothing to a figure. Where all are excluded, there is no figure."""
    groups: dict[tuple[str, str, int], list[CellRecord]] = defaultdict(list)
    for cell in run.cells:
        groups[cell.key.arm, cell.key.workload, cell.key.concurrency].append(cell)
    rows = []
    for (arm, workload, concurrency), cells in groups.items():
        trusted = [cell for cell in cells if cell.trusted]
        means = [_mean(trusted, metric) for metric in _METRICS.values()]
        rows.append([arm, workload, str(concurrency), *means, f"{len(trusted)} of {len(cells)}"])
    columns = ["arm", "workload", "streams", *_METRICS, "trusted"]
    return Table("Speed, as the mean of trusted repeats", columns, rows)


def _mean(cells: list[CellRecord], metric: str) -> str:
    values = [value for cell in cells if (value := getattr(cell.metrics, metric)) is not None]
    return f"{fmean(values):,.1f}" if values else "-"


def _checks(run: RunRecord) -> Table:
    columns = ["arm", "check", "outcome", "positions", "largest error", "limit"]
    return Table("Checks", columns, [_check_row(check) for check in run.checks])


def _check_row(check: CheckRecord) -> list[str]:
    numbers = ("-" if value is None else f"{value:.2g}" for value in (check.observed, check.limit))
    return [check.arm, check.name, check.outcome, str(check.positions or "-"), *numbers]


def _gates(run: RunRecord) -> Table:
    verdicts = {(gate.name, gate.cell, gate.outcome) for gate in run.gates}
    counts = Counter((name, outcome) for name, _, outcome in verdicts)
    outcomes = get_args(Outcome)
    rows = [
        [name, *(str(counts[name, outcome]) for outcome in outcomes)]
        for name in dict.fromkeys(gate.name for gate in run.gates)
    ]
    return Table("Gates", ["gate", *outcomes], rows)


def _notes(run: RunRecord) -> list[str]:
    failed = failures(run)
    notes = failed[:_SHOWN_FAILURES]
    if len(failed) > _SHOWN_FAILURES:
        notes.append(f"... and {len(failed) - _SHOWN_FAILURES} more: k3repro query failures")
    reasons = [
        *(f"Cells excluded because {cell.excluded_by}" for cell in run.cells if not cell.trusted),
        *(f"Cells skipped because {cell.reason}" for cell in run.skipped_cells),
        *(f"Checks skipped because {c.reason}" for c in run.checks if c.outcome == "skipped"),
    ]
    notes += [f"{reason}: {count}" for reason, count in Counter(reasons).items()]
    if run.error:
        notes.append(f"It stopped early: {run.error}")
    if run.resumable:
        notes.append(f"To measure what it lacks: k3repro run --resume {run.run_id}")
    if run.recipe.hardware.vendor == "cpu":
        notes.append("This ran on a CPU. Its speed says nothing about Kimi K3 on a GPU.")
    return notes


def as_markdown(summary: Summary) -> str:
    title, *rest = map(_escaped, summary.heading)
    blocks = [f"# {title}", *rest]
    for table in summary.tables:
        rows = [table.columns, *table.rows]
        head, *body = (f"| {' | '.join(map(_escaped, row))} |" for row in rows)
        blocks += [f"## {table.title}", "\n".join([head, "|---" * len(table.columns) + "|", *body])]
    return "\n\n".join([*blocks, *map(_escaped, summary.notes)]) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&~])", r"\\\1", " ".join(text.split()))
