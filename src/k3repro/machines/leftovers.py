"""Ending what survives when a run and its keeper are both killed.

Each supervised command has an entry that its owner and its keeper hold locked, and a marker in the
environment of all its processes. An entry that nobody holds belongs to a command with no keeper.
A process is recognised by its marker, never by its name or by an id that may have been reused.
"""

import contextlib
import json
import os
import secrets
import stat
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from k3repro.core.errors import InfrastructureError
from k3repro.core.files import try_lock
from k3repro.core.paths import lock_dir
from k3repro.core.progress import log

_MARKER = "K3REPRO_LAUNCH"
_PATIENCE_S = 60


@dataclass(frozen=True)
class Registration:
    path: Path
    descriptor: int

    @property
    def marker(self) -> dict[str, str]:
        # SGLang renames its workers with setproctitle, which would overwrite their environment.
        return {_MARKER: self.path.stem, "SPT_NOENV": "1"}


@contextmanager
def registered(cleanup: Sequence[str]) -> Iterator[Registration]:
    path = _folder() / f"{secrets.token_hex(8)}.json"
    unlisted = path.with_suffix(".new")
    with unlisted.open("w") as file:
        try_lock(file.fileno())
        json.dump(list(cleanup), file)
        file.flush()
        unlisted.rename(path)
        try:
            yield Registration(path, file.fileno())
        finally:
            # Something is left only if the keeper itself was killed.
            _end(path)


def end_leftovers() -> None:
    """End the processes of every command whose owner and keeper are gone."""
    for path in _folder().glob("*.json"):
        with contextlib.suppress(FileNotFoundError), path.open() as file:
            if try_lock(file.fileno()) and (count := _end(path)):
                log.warning("Ended %d processes that a killed run had left behind.", count)


def _end(path: Path) -> int:
    ended: set[int] = set()
    deadline = time.monotonic() + _PATIENCE_S
    while marked := _marked(path.stem):
        if time.monotonic() > deadline:
            raise InfrastructureError(
                f"process {marked[0].pid} of an earlier server outlives SIGKILL; "
                "the accelerator's driver may be stuck, which takes a reboot"
            )
        for process in marked:
            ended.add(process.pid)
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)
    with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
        if cleanup := json.loads(path.read_text()):
            subprocess.run(cleanup, input=b"", capture_output=True, timeout=_PATIENCE_S)
    path.unlink(missing_ok=True)
    return len(ended)


def _marked(token: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(_MARKER) == token:
                found.append(process)
    return found


def _folder() -> Path:
    """This user's entries. They hold commands to run, so nobody else may write there."""
    folder = lock_dir() / f"k3repro-{os.getuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise InfrastructureError(f"{folder} is not a private folder of yours; remove it")
    return folder
