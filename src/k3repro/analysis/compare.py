"""Two runs side by side: what was different about them, and what came out differently."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

from pydantic import JsonValue

from k3repro.analysis.host_settings import host_differences, records_host
from k3repro.analysis.notes import degraded_notes, doubts, proof_notes
from k3repro.analysis.summary import engine_title
from k3repro.analysis.table import NOTHING, Table, figure, marked
from k3repro.core.degradation import names
from k3repro.core.estimates import Point
from k3repro.core.exactness import as_column
from k3repro.core.identity import differences, recipe_parts
from k3repro.core.likeness import Change, changes, counted_points
from k3repro.core.placeholders import known_prompts, known_shape
from k3repro.core.records import RunRecord
from k3repro.core.serving import draft, parallelism, precision
from k3repro.core.trust import weakest

_METRICS = ("output_tok_s", "stream_tok_s", "ttft_p50_ms", "accept_length", "joules_per_token")
_OF_ONE_ENGINE = ("arms", "engine", "plugin", "variables", "abilities", "name", "unverified")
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
    arm_of_a: str | None = None
    """If it is not `arm`, which is then B's."""
    trusted_by: str | None = None
    """The weaker of the two sides' proofs."""
    inexact: str | None = None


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
    serving_differences: list[str] = field(default_factory=list)
    """In the engine, and in the precision, draft and parallelism of the arms that are compared."""


def compare(a: RunRecord, b: RunRecord) -> Comparison:
    old, new = _by_load(a), _by_load(b)
    found, unlike = [], []
    arms = _paired_arms(a, b)
    pairs = [
        (before, after)
        for before in old.values()
        for after in new.values()
        if (before.key.arm, after.key.arm) in arms
        and (before.key.workload, before.key.load) == (after.key.workload, after.key.load)
    ]
    for before, after in pairs:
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
                arm_of_a=before.key.arm if before.key.arm != after.key.arm else None,
                trusted_by=weakest((before.trusted_by, after.trusted_by)),
                inexact=as_column(before.inexactness | after.inexactness),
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
    if a.engine_name != b.engine_name and a.engine_name and b.engine_name:
        # Their flags and packages have other names, and would all be listed.
        parts = [{k: v for k, v in one.items() if k not in _OF_ONE_ENGINE} for one in parts]
    hashed = list(differences(parts[0], parts[1]))
    return Comparison(
        a=a.run_id,
        b=b.run_id,
        same_fingerprint=same,
        differences=hashed,
        changes=found,
        only_in_a=_unpaired(old, [before for before, _ in pairs]),
        only_in_b=_unpaired(new, [after for _, after in pairs]),
        warnings=warnings,
        host_differences=[line for line in host_differences(a, b) if line not in hashed],
        serving_differences=list(_serving_differences(a, b, arms)),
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
    served = [f"  {line}" for line in comparison.serving_differences]
    served = ["They serve the model differently (A -> B):", *served] if served else []
    return [f"A: {comparison.a}", f"B: {comparison.b}", *served, state, *lines]


def change_table(comparison: Comparison) -> Table:
    columns = ["arm", "workload", "load", "metric", "A", "B", "change", "95% interval", "note"]
    rows = [
        [
            marked(_pair_name(one.arm_of_a, one.arm), one.degraded, one.trusted_by, one.inexact),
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


def _paired_arms(a: RunRecord, b: RunRecord) -> list[tuple[str, str]]:
    """Those of one name. An endpoint's only arm need not have the name of any other."""
    own, other = a.recipe.arm_order, b.recipe.arm_order
    if named := [(arm, arm) for arm in own if arm in other]:
        return named
    is_open = a.recipe.server.abilities or b.recipe.server.abilities
    return list(product(own, other)) if is_open else []


def _pair_name(of_a: str | None, of_b: str) -> str:
    return of_b if of_a in (None, of_b) else f"{of_a} -> {of_b}"


def _unpaired(loads: dict[str, Point], paired: list[Point]) -> list[str]:
    keys = {point.key for point in paired}
    return [name for name, point in loads.items() if point.key not in keys]


def _serving_differences(a: RunRecord, b: RunRecord, arms: list[tuple[str, str]]) -> Iterator[str]:
    if a.origin == "imported" or b.origin == "imported":
        return
    if (a.engine_name, a.recipe.served_by) != (b.engine_name, b.recipe.served_by):
        yield f"engine: {engine_title(a)} -> {engine_title(b)}"
    for own, other in arms:
        for what in (precision, draft, parallelism):
            before, after = what(a, own), what(b, other)
            if before != after:
                yield f"{what.__name__} of {_pair_name(own, other)}: {before} -> {after}"


def _by_load(run: RunRecord) -> dict[str, Point]:
    return {f"{p.key.arm}/{p.key.workload} {p.key.load}": p for p in counted_points(run)}


def _kind(run: RunRecord, point: Point) -> str:
    prompts = known_prompts(run, point) or "unknown"
    return f"{run.recipe.model.name}, {known_shape(run, point)}, {prompts} prompts"


def _doubts(run: RunRecord) -> Iterator[str]:
    yield from (f"Run {run.run_id}: {note}" for note in (*degraded_notes(run), *proof_notes(run)))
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
