"""The place where a run that is being imported waits, unseen by the home's readers."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from k3repro.core.errors import StorageError
from k3repro.core.files import locked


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
