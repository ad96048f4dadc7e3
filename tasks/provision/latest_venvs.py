"""Deleting the latest track's venvs of earlier nights. Their locks stay, and can rebuild them."""

import time
from contextlib import suppress

from k3repro.core.files import write_atomically
from k3repro.core.progress import log
from k3repro.core.specs import Environment
from k3repro.tasks.provision.venv import VenvRuntime, engines_dir, remove_venv

# By age, since another machine that shares the cache may still be running last night's.
KEPT_S = 3 * 24 * 3600
_NOTE = ".chosen"


def note_chosen(environment: Environment) -> None:
    folder = VenvRuntime(environment).folder
    write_atomically(folder.with_name(folder.name + _NOTE), b"")


def remove_unchosen() -> None:
    """Only a venv that the latest track has noted is ever removed."""
    for note in engines_dir().glob(f"*{_NOTE}"):
        with suppress(FileNotFoundError):
            if time.time() - note.stat().st_mtime > KEPT_S:
                log.info("Removing %s, an engine of an earlier night", note.with_suffix(""))
                remove_venv(note.with_suffix(""))
                note.unlink()
