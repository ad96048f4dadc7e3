"""Two runs side by side: what was different about them, and what came out differently."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import JsonValue

from k3repro.analysis.host_settings import host_differences, records_host
from k3repro.analysis.notes import degraded_notes, doubts
from k3repro.analysis.table import NOTHING, Table, figure, marked
from k3repro.core.degradation import names
from k3repro.core.estimates import Point
from k3repro.core.identity import differences, recipe_parts
from k3repro.core.likeness import Change, changes, counted_points
from k3repro.core.placeholders import known_prompts, known_shape
from k3repro.core.records import RunRecord

_METRICS = ("output_tok_s", "stream_tok_s", "ttft_p50_ms", "accept_length", "joules_per_token")
_WITHIN_A_LAUNCH = (
    "The intervals come from repeats within a launch. Two launches of one recipe can differ by "
    "more, so repeat both runs before you believe a small change."
)


@dataclass(frozen=True)
class CellChange(Change):
    arm: str
    workload: str
    load: str
    scout: bool
    """At least one side only scouted it."""
    alike: bool
    """Both sides sent the same kind of requests to the same model."""
    degraded: str | None = None
    """The fallbacks that slowed the engine, on either side."""


@dataclass(frozen=True)
class Comparison:
    """Runs `a` and `b`: their settings that differ, and a change for each load and metric."""

    a: str
    b: str
    same_fingerprint: bool | None
    differences: list[str]
    changes: list[CellChange]
    only_in_a: list[str]
    """Loads that the other run lacks, or has no trusted cell of."""
    only_in_b: list[str]
    warnings: list[str]
    host_differences: list[str] = field(default_factory=list)
    """In settings and variables that decide speed, and that no fingerprint holds."""


def compare(a: RunRecord, b: RunRecord) -> Comparison:
    old, new = _by_load(a), _by_load(b)
    found, unlike = [], []
    for name in (name for name in old if name in new):
        before, after = old[name], new[name]
        kinds = _kind(a, before), _kind(b, after)
        if kinds[0] != kinds[1]:
            sides = f"A has {kinds[0]}; B has {kinds[1]}"
            unlike.append(f"Workload {after.key.workload} is unlike in the two runs: {sides}.")
        found += [
            CellChange(
                **vars(change),
                arm=after.key.arm,
                workload=after.key.workload,
                load=after.key.load,
                scout=before.is_scout_only or after.is_scout_only,
                alike=kinds[0] == kinds[1],
                degraded=names((*before.degradations, *after.degradations)),
            )
            for change in changes(before, after, _METRICS)
        ]
    warnings = [*dict.fromkeys(unlike), *_doubts(a), *_doubts(b)]
    if not found:
        warnings.append("They have no trusted load of the same arm and workload in common.")
    elif any(change.low is not None for change in found):
        warnings.append(_WITHIN_A_LAUNCH)
    if records_host(a) != records_host(b):
        lacking = b if records_host(a) else a
        warnings.append(f"Run {lacking.run_id} has no host settings, so they are not compared.")
    same, parts = _identities(a, b)
    hashed = list(differences(parts[0], parts[1]))
    return Comparison(
        a=a.run_id,
        b=b.run_id,
        same_fingerprint=same,
        differences=hashed,
        changes=found,
        only_in_a=[name for name in old if name not in new],
        only_in_b=[name for name in new if name not in old],
        warnings=warnings,
        host_differences=[line for line in host_differences(a, b) if line not in hashed],
    )


def heading(comparison: Comparison) -> list[str]:
    state = {
        True: "The fingerprints are the same.",
        False: "The fingerprints differ (A -> B):",
        None: "Not both have a fingerprint, so only what both state is compared (A -> B):",
    }[comparison.same_fingerprint]
    lines = [f"  {line}" for line in comparison.differences]
    if comparison.host_differences:
        lines += ["The hosts' settings differ (A -> B):"]
        lines += [f"  {line}" for line in comparison.host_differences]
    return [f"A: {comparison.a}", f"B: {comparison.b}", state, *lines]


def change_table(comparison: Comparison) -> Table:
    columns = ["arm", "workload", "load", "metric", "A", "B", "change", "95% interval", "note"]
    rows = [
        [
            marked(one.arm, one.degraded),
            *(one.workload, one.load, one.metric, figure(one.before), figure(one.after)),
            f"{one.ratio - 1:+.1%}",
            f"{one.low - 1:+.1%} to {one.high - 1:+.1%}" if one.low and one.high else NOTHING,
            _note(one),
        ]
        for one in comparison.changes
    ]
    return Table("", columns, rows).without_empty_columns()


def closing_notes(comparison: Comparison) -> list[str]:
    sides = {"A": comparison.only_in_a, "B": comparison.only_in_b}
    only = [f"Only {side} has: {', '.join(loads)}" for side, loads in sides.items() if loads]
    return only + comparison.warnings


def _note(change: CellChange) -> str:
    if not change.alike:
        return "unlike"
    if change.low is None or change.high is None:
        return "only scouted" if change.scout else "one repeat"
    return "higher" if change.low > 1 else "lower" if change.high < 1 else NOTHING


def _by_load(run: RunRecord) -> dict[str, Point]:
    return {f"{p.key.arm}/{p.key.workload} {p.key.load}": p for p in counted_points(run)}


def _kind(run: RunRecord, point: Point) -> str:
    prompts = known_prompts(run, point) or "unknown"
    return f"{run.recipe.model.name}, {known_shape(run, point)}, {prompts} prompts"


def _doubts(run: RunRecord) -> Iterator[str]:
    yield from (f"Run {run.run_id}: {note}" for note in degraded_notes(run))
    if run.origin == "imported":
        yield f"Run {run.run_id} is another tool's, and nothing checked it."
    elif excluded := sum(not cell.trusted for cell in run.cells):
        yield f"Run {run.run_id} has untrusted cells, which are left out: {excluded}."
    yield from (f"Run {run.run_id}: {note}" for p in counted_points(run) for note in doubts(p))


def _identities(a: RunRecord, b: RunRecord) -> tuple[bool | None, list[dict[str, JsonValue]]]:
    if a.identity and b.identity:
        same = a.identity.fingerprint == b.identity.fingerprint
        return same, [a.identity.parts, b.identity.parts]
    parts = [recipe_parts(r.recipe, r.machine) | {"model": r.recipe.model.name} for r in (a, b)]
    if a.provenance or b.provenance:
        # Of an import's recipe, all but these may be placeholders.
        parts = [{key: one[key] for key in ("hardware", "model")} for one in parts]
    return None, parts
