"""What a reader must know before quoting a run's figures."""

from collections import Counter
from collections.abc import Iterator

from k3repro.core.records import EXPECTED_FAILURE, ProbeRecord, RunRecord
from k3repro.core.specs import Recipe
from k3repro.core.trust import failures

_SHOWN_FAILURES = 12


def run_notes(run: RunRecord) -> list[str]:
    return [*_exclusions(run), *_fixes(run), *_ending(run), *_caveats(run)]


def _exclusions(run: RunRecord) -> Iterator[str]:
    failed = failures(run)
    yield from failed[:_SHOWN_FAILURES]
    if len(failed) > _SHOWN_FAILURES:
        yield f"... and {len(failed) - _SHOWN_FAILURES} more: k3repro query failures"
    reasons = [
        *(f"Cells excluded because {cell.excluded_by}" for cell in run.cells if not cell.trusted),
        *(f"Cells skipped because {cell.reason}" for cell in run.skipped_cells),
        *(f"Checks skipped because {c.reason}" for c in run.checks if c.outcome == "skipped"),
    ]
    yield from (f"{reason}: {count}" for reason, count in Counter(reasons).items())


def _fixes(run: RunRecord) -> Iterator[str]:
    for probe in run.probes:
        if probe.verdict == "failed":
            yield f"Fix {probe.name} of arm {probe.arm} {consequence(run.recipe, probe)}"
    for fix in run.fixes:
        if (fix.name, fix.state, fix.kernel) == ("mla-head-pad", "upstream", None):
            yield f"Arm {fix.arm} left {fix.name} to upstream, and its log shows no fast kernel."
    for check in run.checks:
        if (check.name, check.outcome) == (EXPECTED_FAILURE, "passed"):
            yield f"Arm {check.arm} failed as expected: {check.reason}"


def _ending(run: RunRecord) -> Iterator[str]:
    if run.error:
        yield f"It stopped early: {run.error}"
    if run.resumable:
        yield f"To measure what it lacks: k3repro run --resume {run.run_id}"


def _caveats(run: RunRecord) -> Iterator[str]:
    if any(cell.metrics.accept_length for cell in run.cells):
        yield (
            "The prompts are random token ids, on which a draft is accepted far more often than "
            "on real text. Read each speed together with its accept length."
        )
    if len(run.machine.nodes) > 1 and not all(node.has_rdma for node in run.machine.nodes):
        yield "The nodes had no RDMA devices, so the ranks talked over TCP."
    if run.engine and not run.engine.pinned:
        yield f"This run is UNPINNED. It could not verify: {'; '.join(run.engine.unverified)}."
    if run.recipe.model.generator and not run.recipe.model.path:
        yield "The model's weights are random, so its text means nothing."
    if run.recipe.hardware.vendor == "cpu":
        yield "This ran on a CPU. Its speed says nothing about Kimi K3 on a GPU."


def consequence(recipe: Recipe, probe: ProbeRecord) -> str:
    """What a probe means for its arm."""
    if probe.verdict != "failed":
        return f"{probe.verdict.replace('_', ' ')}: {probe.evidence}"
    if recipe.arms[probe.arm].can_run_without(probe.name):
        flags = ", ".join(recipe.arms[probe.arm].fixes[probe.name].flags)
        return f"failed, so the arm keeps its ordinary backend, without {flags}: {probe.evidence}"
    return f"failed, so the arm cannot run: {probe.evidence}"
