"""The runs that stand for each system, when the user names none."""

from collections.abc import Sequence
from pathlib import Path

from k3repro.core.errors import BadInput
from k3repro.core.records import RunRecord
from k3repro.tasks.store.choosing import chosen_runs
from k3repro.tasks.store.refresh import current_warehouse
from k3repro.warehouse.folder import RunFolder, readable_runs, run_folders
from k3repro.warehouse.query import reading

_NEWEST = "SELECT run_id FROM newest_runs WHERE origin = 'measured' OR $1 ORDER BY run_id"


def named_or_newest(home: Path, names: Sequence[str], imported: bool = False) -> list[RunRecord]:
    if names:
        runs = chosen_runs(home, names, [])
        if not imported and (foreign := [run for run in runs if run.origin == "imported"]):
            raise BadInput(f"run {foreign[0].run_id} is another tool's; add --imported to use it")
        return runs
    if not run_folders(home):
        return []
    with current_warehouse(home) as path, reading(path) as db:
        found = db.execute(_NEWEST, [imported]).fetchall()
    return list(readable_runs(RunFolder(home / "runs" / run_id) for (run_id,) in found))
