"""The runs that a conclusion is drawn from."""

from collections.abc import Sequence
from pathlib import Path

from k3repro.analysis.conclusions import candidate_runs
from k3repro.core.claims import Publication
from k3repro.core.records import RunRecord
from k3repro.tasks.run.closing import close_abandoned
from k3repro.tasks.store.refresh import current_warehouse
from k3repro.warehouse.folder import find_run
from k3repro.warehouse.query import reading


def chosen_runs(
    home: Path, names: Sequence[str], publications: list[Publication], imported: bool = False
) -> list[RunRecord]:
    """Those that are named, or else the newest that the claims could be about."""
    if names:
        close_abandoned(home)
        return [folder.read() for folder in dict.fromkeys(find_run(home, name) for name in names)]
    with current_warehouse(home) as path, reading(path) as db:
        return candidate_runs(home, db, publications, imported)
