"""Moving a run that was put together elsewhere into the home, whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from k3repro.analysis.conclusions import Conclusions
from k3repro.analysis.summary import summarise
from k3repro.core.errors import BadInput, StorageError
from k3repro.core.files import locked, sync
from k3repro.core.records import RunRecord
from k3repro.warehouse import database
from k3repro.warehouse.folder import RunFolder


@dataclass(frozen=True)
class Imported:
    run_id: str
    outcome: Literal["added", "replaced", "present"]


@contextmanager
def staging(home: Path) -> Iterator[Path]:
    """An empty `runs` folder on the home's disk, which no reader of the home sees."""
    stage = home / "runs" / ".importing"
    try:
        with locked(home / ".import.lock", "Waiting for another import"):
            _clear(stage)
            (stage / "runs").mkdir(parents=True)
            try:
                yield stage / "runs"
            finally:
                _clear(stage)
    except OSError as error:
        raise StorageError(f"{home} cannot be written: {error.strerror}") from error


def _clear(stage: Path) -> None:
    """An import that was killed between its two renames has left the earlier run here."""
    for earlier in stage.glob("replaced/*"):
        if not (stage.parent / earlier.name).exists():
            earlier.rename(stage.parent / earlier.name)
    if stage.exists():
        shutil.rmtree(stage)


def admit(home: Path, source: Path, staged: RunFolder, run: RunRecord) -> Imported:
    """It takes the place of a run with its id."""
    stage, place = staged.path.parent.parent, home / "runs" / staged.run_id
    # One value that a column cannot hold would otherwise stop the warehouse for every run.
    try:
        database.update(stage, derived=Conclusions(stage))
        summarise(run, staged.path)
    except Exception as error:
        cause = error.__cause__ or error
        if isinstance(cause, OSError):
            raise
        first_line = str(cause).partition("\n")[0]
        raise BadInput(f"{source}: it holds a value that cannot be stored ({first_line})") from None
    for path in staged.path.rglob("*"):
        sync(path)
    replaces = place.exists()
    if replaces:
        (stage / "replaced").mkdir(exist_ok=True)
        place.rename(stage / "replaced" / place.name)
    staged.path.rename(place)
    sync(place.parent)
    return Imported(staged.run_id, "replaced" if replaces else "added")
