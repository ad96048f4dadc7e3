"""One run holds a machine's accelerators at a time."""

import contextlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from k3repro.core.errors import InfrastructureError
from k3repro.core.files import try_lock
from k3repro.core.paths import lock_dir
from k3repro.core.progress import step
from k3repro.machines.leftovers import end_leftovers

# A killed run's keeper holds the lock for as long as it takes to stop the server.
_KEEPER_WAIT_S = 120


@contextmanager
def holding_machine(purpose: str) -> Iterator[int]:
    """Take the machine, or refuse at once if a live run has it. Yields the lock's descriptor."""
    descriptor = open_shared_lock("k3repro-accelerators.lock")
    try:
        if not try_lock(descriptor):
            _wait_for_keeper(descriptor)
        with contextlib.suppress(OSError):  # The note is a courtesy; a full disk may refuse it.
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, f"{os.getpid()} {purpose}".encode(), 0)
        end_leftovers()
        yield descriptor
    finally:
        os.close(descriptor)


def open_shared_lock(name: str) -> int:
    """A lock file that every user of this machine can open."""
    path = lock_dir() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        # Linux refuses O_CREAT on another user's file in /tmp.
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    os.fchmod(descriptor, 0o666)
    return descriptor


def _wait_for_keeper(descriptor: int) -> None:
    pid, _, purpose = os.pread(descriptor, 200, 0).decode(errors="replace").partition(" ")
    if pid.isdigit() and not _is_alive(int(pid)):
        deadline = time.monotonic() + _KEEPER_WAIT_S
        with step("Waiting for a killed run's server to end"):
            while time.monotonic() < deadline:
                if try_lock(descriptor):
                    return
                time.sleep(0.1)
    holder = f" (process {pid}, {purpose})" if pid else ""
    raise InfrastructureError(
        f"another run holds this machine's accelerators{holder}; wait for it to end, or stop it"
    )


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
