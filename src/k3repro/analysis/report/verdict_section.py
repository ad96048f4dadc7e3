"""The verdicts, which come first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from k3repro.analysis.notes import degraded_notes
from k3repro.analysis.report.blocks import Block, Cards, Detail, Lead
from k3repro.analysis.report.subject import Subject
from k3repro.analysis.table import Table
from k3repro.analysis.verdicts.judging import Verdict, verdicts
from k3repro.analysis.verdicts.tables import verdict_notes, verdict_table
from k3repro.core.records import RunRecord
from k3repro.core.stopping import TOLERANCE


def verdict_blocks(subject: Subject) -> Iterator[Block]:
    judged = []
    for run in subject.runs:
        yield from (Lead(f"{subject.name(run)}: {note}") for note in degraded_notes(run))
        if reason := _why_none(subject, run):
            yield Lead(f"Run {run.run_id} gets no verdict: {reason}.")
        else:
            judged.append(run)
    if subject.runs and not judged:
        return
    found = verdicts(judged, subject.publications, any_engine=subject.any_engine)
    if not subject.runs:
        yield Lead("Nothing was measured. Every figure here is published, and has no verdict.")
        yield Cards(_table("", found))
    else:
        quoted = [replace(one, claim=f"“{one.says}” ({one.claim})") for one in found]
        tally, *disagreements = verdict_notes(quoted)
        yield from map(Lead, [tally.replace("_", " "), *disagreements])
        yield (
            f"A claim is reproduced if the 95% interval of what was measured lies within "
            f"{TOLERANCE:.0%} of it, and higher or lower if the interval lies wholly outside."
        )
        if measured := [one for one in found if one.measured is not None]:
            yield Cards(_table("", measured))
        if rest := [one for one in found if one.measured is None]:
            table = _table("Not measured, or not comparable", rest)
            yield Detail(table) if measured else Cards(table)
    for one in subject.publications:
        unstated = f" It does not state its {', '.join(one.unstated)}." if one.unstated else ""
        yield f"Published by {one.name}: {one.source} ({one.date or 'undated'}).{unstated}"


def _why_none(subject: Subject, run: RunRecord) -> str | None:
    models = dict.fromkeys(publication.model for publication in subject.publications)
    if run.origin == "imported":
        return "another tool measured it, and nothing checked its output"
    if run.recipe.trial:
        return "it is a trial of `tune`"
    if run.recipe.hardware.vendor == "cpu":
        return "it ran on a CPU, so its speed says nothing about the published figures"
    if run.recipe.model.name not in models:
        return f"its model is {run.recipe.model.name}, and the claims are of {', '.join(models)}"
    return None


def _table(title: str, found: Sequence[Verdict]) -> Table:
    return replace(verdict_table([replace(one, claim=one.says) for one in found]), title=title)
