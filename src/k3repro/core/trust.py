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
    own = [check for check in checks if check.launch == cell.launch]
    if not any(check.vouches for check in own) or any(check.is_unjudged for check in own):
        return UNCHECKED
    return UNCHECKED if _rests_on_a_wrong_scorer(run, own) else None


def _rests_on_a_wrong_scorer(run: RunRecord, own: list[CheckRecord]) -> bool:
    """To agree with an arm that then fails a check shows nothing, short of passing that check.

    The scorer was idle when it scored, so what it fails under load does not count.
    """
    passed = {check.name for check in own if check.outcome == "passed"}
    was_scored = any(check.vouches and check.relation and not check.reference_id for check in own)
    return was_scored and any(
        check.outcome == "failed" and not check.concurrency and check.name not in passed
        for check in run.checks
        if check.arm == run.recipe.scoring_arm
    )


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
