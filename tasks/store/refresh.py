"""Bringing the warehouse up to date with a home's run folders."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from k3repro.analysis.conclusions import Conclusions
from k3repro.core.errors import StorageError
from k3repro.core.progress import log
from k3repro.tasks.run.closing import (
    close_abandoned,
)
from k3repro.warehouse import database


def refresh_warehouse(home: Path, *, from_scratch: bool = False) -> database.Contents:
    """Close abandoned runs, update the warehouse, and name each folder that had to be left out."""
    close_abandoned(home)
    contents = database.update(home, from_scratch=from_scratch, derived=Conclusions(home))
    _name_damaged(contents)
    return contents


@contextlib.contextmanager
def current_warehouse(home: Path) -> Iterator[Path]:
    """A file to read that has every run, even if the home is read-only or its disk is full."""
    path = database.warehouse_path(home)
    with contextlib.ExitStack() as stack:
        try:
            refresh_warehouse(home)
        except StorageError as error:
            try:
                path, contents = stack.enter_context(database.stand_in(home, Conclusions(home)))
            except StorageError:
                if not os.access(path, os.R_OK):
                    raise error from None
                log.warning("The newest runs may be missing: %s", error)
            else:
                if os.access(home, os.W_OK):
                    log.warning("%s", error)
                _name_damaged(contents)
        yield path


def _name_damaged(contents: database.Contents) -> None:
    for problem in contents.damaged.values():
        log.warning("Left out of the warehouse: %s", problem)
