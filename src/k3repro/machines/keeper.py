"""Runs one command, and ends all that it started when it exits or its owner goes away.

Usage: python keeper.py OPTIONS_JSON COMMAND...

The owner holds the other end of standard input. That pipe closes however the owner ends, SIGKILL
included. As a subreaper, the keeper inherits even a process that double-forks into a session of
its own. It also inherits its owner's locks, which so stay held until the last process is gone.

This file runs apart from the package, and imports only the standard library and psutil.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time

import psutil

PR_SET_CHILD_SUBREAPER = 36
CLEANUP_TIMEOUT_S = 60
HIDDEN_VARIABLE = "K3REPRO_KEEPER_SECRET"
"""A JSON list of credentials that the command is given, and that must not reach its log."""
_LONGEST_HELD_BYTES = 2**20


def main(command: list[str], grace_s: float, cleanup: list[str], on_eof: bool) -> int:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signalled: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signalled.append(received))
    hidden = [os.fsencode(value) for value in json.loads(os.environ.pop(HIDDEN_VARIABLE, "[]"))]
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE if on_eof else subprocess.DEVNULL,
            stdout=subprocess.PIPE if hidden else None,
            stderr=subprocess.STDOUT if hidden else None,
            start_new_session=True,
        )
    except OSError as error:
        print(f"OSError: {command[0]} could not be started: {error.strerror}")
        return 127
    copier = threading.Thread(target=_copy_without, args=(hidden, child), daemon=True)
    copier.start()

    while child.poll() is None and not signalled and not select.select([0], [], [], 0.05)[0]:
        pass
    if child.stdin:
        child.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(grace_s + CLEANUP_TIMEOUT_S)
    child.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        # Whoever signals the keeper, as Slurm does at a job's end, may be about to kill it.
        child.wait(0 if signalled else grace_s)
    if cleanup:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(cleanup, input=b"", capture_output=True, timeout=CLEANUP_TIMEOUT_S)
    child.kill()
    status = child.wait()
    _end_descendants()
    copier.join(CLEANUP_TIMEOUT_S)
    return status if status >= 0 else 128 - status


def _copy_without(hidden: list[bytes], child: "subprocess.Popen[bytes]") -> None:
    """Whole lines at a time, since a credential may arrive in two pieces."""
    held, is_open = b"", child.stdout is not None
    while child.stdout and is_open:
        arrived = os.read(child.stdout.fileno(), 2**16)
        held, is_open = held + arrived, bool(arrived)
        for value in hidden:
            held = held.replace(value, b"[redacted]")
        end = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1 if is_open else len(held)
        if len(held) > _LONGEST_HELD_BYTES:
            end = max(end, len(held) - max(map(len, hidden)))
        with contextlib.suppress(OSError):  # On a full disk the server must still not block.
            os.write(1, held[:end])
        held = held[end:]


def _end_descendants() -> None:
    """Go on until the kernel says that no child is left, since one may fork while it is listed."""
    while True:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        time.sleep(0.02)


if __name__ == "__main__":
    sys.exit(main(sys.argv[2:], **json.loads(sys.argv[1])))
