"""Temporary folders that a later run removes if their owner was killed."""

import fcntl
import glob
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from k3repro.core.files import try_lock
from k3repro.core.paths import cache_dir


@contextmanager
def temporary_folder(kind: str, parent: Path | None = None) -> Iterator[Path]:
    """A private folder for the block, in `parent` or the system's temporary directory."""
    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    # A lock on a folder is not seen from other machines, so each one sweeps only its own.
    prefix = f"k3repro-{kind}-{socket.gethostname()}@"
    for old in parent.glob(f"{glob.escape(prefix)}*"):
        with suppress(OSError), _opened(old) as descriptor:
            if try_lock(descriptor):
                shutil.rmtree(old, ignore_errors=True)
    with _held_folder(prefix, parent) as folder:
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _held_folder(prefix: str, parent: Path) -> Iterator[Path]:
    while True:
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        with ExitStack() as stack:
            with suppress(OSError):  # Some cluster file systems have no locks, and so no sweeps.
                fcntl.flock(stack.enter_context(_opened(folder)), fcntl.LOCK_EX)
            if folder.exists():  # Or another run swept it before it was locked.
                yield folder
                return


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that both this process and the engine can write."""
    with temporary_folder("job", cache_dir() / "scratch") as folder:
        # NFS may turn a container's root into nobody. Only who knows its name can reach it.
        folder.chmod(0o711)
        yield open_folder(folder / secrets.token_hex(16))


def open_folder(path: Path) -> Path:
    path.mkdir()
    path.chmod(0o777)
    return path
