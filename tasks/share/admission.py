"""Moving a run that was put together elsewhere into the home, whole or not at all."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from k3repro.analysis.compare import compare
from k3repro.analysis.conclusions import Conclusions
from k3repro.analysis.cost.pricing import costs
from k3repro.analysis.report.contents import compose
from k3repro.analysis.report.subject import Subject
from k3repro.analysis.summary import summarise
from k3repro.analysis.verdicts.judging import verdicts
from k3repro.analysis.verdicts.publications import load_publications
from k3repro.core.errors import BadInput, DamagedRun
from k3repro.core.files import sync
from k3repro.core.impossible_values import impossible_values
from k3repro.core.records import RunRecord
from k3repro.environments.loading.price_lists import DEFAULT, price_lists
from k3repro.warehouse import database
from k3repro.warehouse.folder import RunFolder


@dataclass(frozen=True)
class Imported:
    run_id: str
    outcome: Literal["added", "replaced", "present"]


def why_unusable(staged: RunFolder, run: RunRecord) -> str | None:
    """It is stored, summarised, judged, priced, compared and reported once, as a trial."""
    if problem := next(impossible_values(run), None):
        return problem
    home = staged.path.parent.parent  # An empty one: the user's own files are not on trial.
    publications = load_publications(home)
    try:
        with staged.blamed():
            summarise(run, staged.path)
            verdicts([run], publications, imported=True)
            prices = price_lists(home)[DEFAULT]
            costs([run], publications, prices)
            compare(run, run)
            compose(Subject([run], publications, prices))
    except DamagedRun as error:
        return staged.cause_in(str(error))
    problem = database.why_unstorable(staged, Conclusions(home))
    return problem and staged.cause_in(problem)


def admit(home: Path, source: Path, staged: RunFolder, run: RunRecord) -> Imported:
    """It takes the place of a run with its id."""
    stage, place = staged.path.parent.parent, home / "runs" / staged.run_id
    if problem := why_unusable(staged, run):
        raise BadInput(f"{source}: refused, because {problem}")
    for path in staged.path.rglob("*"):
        sync(path)
    replaces = place.exists()
    if replaces:
        (stage / "replaced").mkdir(exist_ok=True)
        place.rename(stage / "replaced" / place.name)
    staged.path.rename(place)
    sync(place.parent)
    return Imported(staged.run_id, "replaced" if replaces else "added")
