"""How an entry's night ended, given the nights before it."""

import contextlib
import math
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from k3repro.analysis.notes import degraded_notes, proof_notes
from k3repro.analysis.regression import messages
from k3repro.analysis.regression.detector import Detector
from k3repro.analysis.regression.metrics import followed, kind_of, watched_metrics
from k3repro.core.errors import DamagedRun
from k3repro.core.identity import differences
from k3repro.core.nightly import Ending, Entry, EntryOutcome, MetricFinding
from k3repro.core.records import RunRecord
from k3repro.core.secrets import redact_text
from k3repro.core.trust import failures
from k3repro.warehouse.folder import RunFolder
from k3repro.warehouse.nights import read_acceptances, read_nights, write_outcome

_SHOWN_NIGHTS = 31

_Reading = tuple[str, float]
"""A run's id, and its value of one metric."""


def assess(
    home: Path, night: str, name: str, entry: Entry, run: RunRecord | None, error: str | None = None
) -> EntryOutcome:
    """Judge and store one entry's night. `error` says why it has no run, or why that broke."""
    past = [one for one in read_nights(home) if one.entry == name and one.night != night]
    series = run.identity.series if run and run.identity else None
    alike = [one for one in past if series and one.series == series]
    findings: list[MetricFinding] = []
    absent: set[str] = set()
    if run and series:
        accepted = {acceptance.run_id for acceptance in read_acceptances(home)}
        watched = watched_metrics(run.recipe, entry)
        findings = list(_findings(run, alike, watched, accepted))
        absent = set(watched) - {finding.metric for finding in findings}
    # Nobody chose a default metric, so it is owed only once the series has had it.
    owed = {*entry.watch, *(finding.metric for one in alike for finding in one.findings)}
    outcome, causes = _ending(run, findings, sorted(absent & owed), error)
    causes = causes or [f"Not watched, as no night has had it: {m}" for m in sorted(absent - owed)]
    alarms = [finding for finding in findings if finding.alarm]
    good, bad = _last_good_and_first_bad(run, alike, alarms) if outcome != "fine" else (None, None)
    judged = EntryOutcome(
        night=night,
        entry=name,
        track=entry.track,
        at=datetime.now(UTC),
        outcome=outcome,
        message="",
        run_id=run.run_id if run else None,
        series=series,
        fix_states={f"{p.arm}/{p.name}": p.verdict for p in run.probes} if run else {},
        findings=tuple(findings),
        last_good_run=good,
        first_bad_run=bad,
        differences=_differences(home, good, bad),
    )
    causes = [*causes, *(degraded_notes(run) if run else ())]
    message = redact_text(messages.message(judged, causes, past, proof_notes(run) if run else ()))
    judged = judged.model_copy(update={"message": message})
    write_outcome(home, judged)
    return judged


def _findings(
    run: RunRecord, alike: Sequence[EntryOutcome], watched: Sequence[str], accepted: Collection[str]
) -> Iterator[MetricFinding]:
    history: dict[str, list[_Reading]] = {}
    for past in alike:
        for finding in past.findings:
            history.setdefault(finding.metric, []).append((str(past.run_id), finding.value))
    for metric, value in followed(run).items():
        readings = [*history.get(metric, []), (run.run_id, value)]
        yield finding_for(metric, readings, len(watched), metric in watched, accepted)


def finding_for(
    metric: str,
    readings: Sequence[_Reading],
    sharing: int,
    watched: bool,
    accepted: Collection[str],
) -> MetricFinding:
    """The history is replayed each night, so that no state can go stale."""
    kind = kind_of(metric)
    detector, shift = Detector(kind.least_noise, sharing if watched else 0), None
    for run_id, value in readings if watched else readings[-_SHOWN_NIGHTS:]:
        shift = detector.add(kind.score(value))
        if run_id in accepted:
            detector.accept()
    finding = MetricFinding(metric=metric, value=readings[-1][1], watched=watched)
    if shift is None:
        return finding.model_copy(update={"history": len(readings) - 1})
    sizes = (shift.size - shift.reach, shift.size, shift.size + shift.reach)
    low, change, high = sorted(math.expm1(min(50, kind.better * size)) for size in sizes)
    update: dict[str, object] = {"baseline": kind.value(shift.baseline), "history": shift.history}
    update |= {"change": change, "low": low, "high": high, "alarm": detector.in_alarm}
    if detector.in_alarm:
        update["last_good_run"] = readings[shift.last_good][0]
        update["first_bad_run"] = readings[shift.first][0]
    return finding.model_copy(update=update)


def _ending(
    run: RunRecord | None, findings: Sequence[MetricFinding], lost: Sequence[str], error: str | None
) -> tuple[Ending, list[str]]:
    """Wrong output outweighs a broken run, and that a slow one."""
    if run is None:
        return "infrastructure_failure", [error or "no run came back"]
    harms = {kind_of(finding.metric).harm for finding in findings if finding.alarm}
    causes = [*filter(None, (run.error or error,)), *failures(run), *map(str, run.crashes)]
    if any(check.outcome == "failed" for check in run.checks) or "wrong" in harms:
        return "wrong", causes
    if not causes and not any(cell.trusted for cell in run.cells):
        causes = ["its run has no trusted cell"]
    if lost and not causes:
        skips = dict.fromkeys(f"a cell was skipped: {cell.reason}" for cell in run.skipped_cells)
        causes = [*(f"its run has no trusted figure for {name}" for name in lost), *skips]
    return "infrastructure_failure" if causes else "slower" if harms else "fine", causes


def _last_good_and_first_bad(
    run: RunRecord | None, alike: Sequence[EntryOutcome], alarms: Sequence[MetricFinding]
) -> tuple[str | None, str | None]:
    if alarms:
        earliest = min(alarms, key=lambda finding: str(finding.first_bad_run))
        return earliest.last_good_run, earliest.first_bad_run
    first_bad = run.run_id if run else None
    for past in reversed(alike):
        if past.outcome in ("fine", "slower"):
            return past.run_id, first_bad
        first_bad = past.run_id
    return None, first_bad


def _differences(home: Path, *run_ids: str | None) -> tuple[str, ...]:
    with contextlib.suppress(DamagedRun):
        if all(run_ids):
            old, new = (RunFolder(home / "runs" / str(name)).read().identity for name in run_ids)
            return tuple(differences(old.parts, new.parts)) if old and new else ()
    return ("they could not be read",) if all(run_ids) else ()
