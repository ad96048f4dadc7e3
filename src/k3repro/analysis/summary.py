"""The closing summary of a run, for the terminal and for Prefect alike."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import get_args

from k3repro.core.records import (
    EXPECTED_FAILURE,
    UNCHECKED,
    CellRecord,
    CheckRecord,
    Outcome,
    ProbeRecord,
    RunRecord,
)
from k3repro.core.specs import Recipe
from k3repro.core.trust import failures

_SHOWN_FAILURES = 12
_METRICS = {
    "output tok/s": "output_tok_s",
    "TTFT p50 ms": "ttft_p50_ms",
    "TPOT p50 ms": "tpot_p50_ms",
    "accept length": "accept_length",
}
_SPEED_COLUMNS = ["arm", "workload", "streams", *_METRICS]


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
    tables = [_throughput(run), _unchecked(run), _fixes(run), _checks(run), _gates(run)]
    untrusted = "" if any(cell.trusted for cell in run.cells) else ", with no trusted cell"
    return Summary(
        heading=[f"Run {run.run_id}: {run.status}{untrusted}", _setting(run)],
        tables=[table for table in tables if table.rows],
        notes=[*_notes(run), f"Stored in {folder}"],
    )


def _setting(run: RunRecord) -> str:
    machine = run.machine
    if not machine.nodes:
        hardware = f"an endpoint, said to be {machine.accelerator}"
    elif machine.gpu_count:
        hardware = f"{machine.gpu_count} x {machine.accelerator}"
    else:
        hardware = f"{machine.nodes[0].cpu_cores} cores of {machine.nodes[0].cpu_model}"
    if len(machine.nodes) > 1:
        hardware += f", on {len(machine.nodes)} nodes"
    engine = f", SGLang {run.engine.installed.get('sglang', 'unknown')}" if run.engine else ""
    return f"{run.recipe.name}: {run.recipe.model.name} on {hardware}{engine}"


def _throughput(run: RunRecord) -> Table:
    """An excluded cell adds nothing to a figure. Where all are excluded, there is no figure."""
    rows = _speed_rows([cell for cell in run.cells if cell.excluded_by != UNCHECKED], None)
    return Table("Speed, as the mean of trusted repeats", [*_SPEED_COLUMNS, "trusted"], rows)


def _unchecked(run: RunRecord) -> Table:
    rows = _speed_rows([cell for cell in run.cells if cell.excluded_by == UNCHECKED], UNCHECKED)
    title = "NOT TRUSTED: the mean speed of servers whose output was never checked"
    return Table(title, [*_SPEED_COLUMNS, "repeats"], rows)


def _speed_rows(cells: list[CellRecord], counted_if: str | None) -> list[list[str]]:
    groups: dict[tuple[str, str, int], list[CellRecord]] = defaultdict(list)
    for cell in cells:
        groups[cell.key.arm, cell.key.workload, cell.key.concurrency].append(cell)
    rows = []
    for (arm, workload, concurrency), group in groups.items():
        counted = [cell for cell in group if cell.excluded_by == counted_if]
        means = [_mean(counted, metric) for metric in _METRICS.values()]
        rows.append([arm, workload, str(concurrency), *means, f"{len(counted)} of {len(group)}"])
    return rows


def _mean(cells: list[CellRecord], metric: str) -> str:
    values = [value for cell in cells if (value := getattr(cell.metrics, metric)) is not None]
    if not values:
        return "-"
    return f"{mean:,.1f}" if (mean := fmean(values)) >= 1 else f"{mean:.2g}"


def _fixes(run: RunRecord) -> Table:
    rows = [
        [
            fix.arm,
            fix.name,
            fix.state,
            "-" if fix.calls is None else f"{fix.calls:,}",
            fix.kernel or "-",
        ]
        for fix in run.fixes
    ]
    return Table("Fixes", ["arm", "fix", "state", "calls", "kernel loaded"], rows)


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
    if any(cell.metrics.accept_length for cell in run.cells):
        notes.append(
            "The prompts are random token ids, on which a draft is accepted far more often than "
            "on real text. Read each speed together with its accept length."
        )
    if len(run.machine.nodes) > 1 and not all(node.has_rdma for node in run.machine.nodes):
        notes.append("The nodes had no RDMA devices, so the ranks talked over TCP.")
    if run.engine and not run.engine.pinned:
        notes.append(
            f"This run is UNPINNED. It could not verify: {'; '.join(run.engine.unverified)}."
        )
    notes += [
        f"Fix {probe.name} of arm {probe.arm} {consequence(run.recipe, probe)}"
        for probe in run.probes
        if probe.verdict == "failed"
    ]
    notes += [
        f"Arm {fix.arm} left {fix.name} to upstream, and its log does not show the fast kernel."
        for fix in run.fixes
        if (fix.name, fix.state, fix.kernel) == ("mla-head-pad", "upstream", None)
    ]
    notes += [
        f"Arm {check.arm} failed as expected: {check.reason}"
        for check in run.checks
        if (check.name, check.outcome) == (EXPECTED_FAILURE, "passed")
    ]
    if run.recipe.model.generator and not run.recipe.model.path:
        notes.append("The model's weights are random, so its text means nothing.")
    if run.error:
        notes.append(f"It stopped early: {run.error}")
    if run.resumable:
        notes.append(f"To measure what it lacks: k3repro run --resume {run.run_id}")
    if run.recipe.hardware.vendor == "cpu":
        notes.append("This ran on a CPU. Its speed says nothing about Kimi K3 on a GPU.")
    return notes


def consequence(recipe: Recipe, probe: ProbeRecord) -> str:
    """What a probe means for its arm."""
    if probe.verdict != "failed":
        return f"{probe.verdict.replace('_', ' ')}: {probe.evidence}"
    if recipe.arms[probe.arm].can_run_without(probe.name):
        flags = ", ".join(recipe.arms[probe.arm].fixes[probe.name].flags)
        return f"failed, so the arm keeps its ordinary backend, without {flags}: {probe.evidence}"
    return f"failed, so the arm cannot run: {probe.evidence}"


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
