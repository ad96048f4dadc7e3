"""Which cells may be believed, given a run's gates and checks."""

from k3repro.core.records import UNCHECKED, CellRecord, CheckRecord, GateRecord, RunRecord


def with_trust(run: RunRecord) -> RunRecord:
    """The run with each cell marked as trusted, or with what excludes it."""
    cells = (cell.model_copy(update={"excluded_by": _exclusion(run, cell)}) for cell in run.cells)
    return run.model_copy(update={"cells": tuple(cells)})


def _exclusion(run: RunRecord, cell: CellRecord) -> str | None:
    """A run gate excludes the run, a check its arm, and a cell gate its cell."""
    for gate in run.gates:
        if gate.outcome == "failed" and gate.cell in (None, cell.key):
            return f"gate {gate.name} failed"
    checks = [check for check in run.checks if check.arm == cell.key.arm]
    for check in checks:
        if check.outcome == "failed":
            return f"check {check.name} failed"
    if not any(gate.cell == cell.key for gate in run.gates):
        return "it was never gated"
    # A check speaks for the server that it saw, not for a later launch of the same arm.
    if not any(check.vouches and check.launch == cell.launch for check in checks):
        return UNCHECKED
    return None


def failures(run: RunRecord) -> list[str]:
    """One line for each failed check and each broken expectation, with its value and limit."""
    return [_describe_check(check) for check in run.checks if check.outcome == "failed"] + [
        _describe_gate(gate) for gate in run.gates if gate.outcome == "failed"
    ]


def _describe_check(check: CheckRecord) -> str:
    cause = check.reason or f"{check.metric} is {check.observed:.3g}, limit {check.limit:.3g}"
    return f"check {check.name} failed on arm {check.arm}: {cause}"


def _describe_gate(gate: GateRecord) -> str:
    head = f"gate {gate.name} failed on {gate.cell or 'the run'}"
    if gate.expectation is None:
        return f"{head}: {gate.reason}"
    return f"{head}: {gate.expectation} saw {gate.observed}, expected {gate.limit}"
