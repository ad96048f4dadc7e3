"""Why a child process died, from its exit status and its log."""

import re
import signal
from pathlib import Path

from k3repro.tasks.process.supervised import log_tail

_EXCEPTION = re.compile(r"^(\w+\.)*\w*(Error|Exception|Exit)\b(:.*)?$")
_FATAL = re.compile(r": error: |Fatal Python error|crashed with exit code|Memory access fault")
# An error before this line was one that the server survived.
_READY = "The server is fired up"
_SHOWN_LINES = 6


def cause_of_exit(status: int, log_path: Path) -> str:
    """A sentence's end, such as `exited with status 1: RuntimeError: ...`."""
    return f"{_describe_status(status)}: {cause_in_log(log_path)}"


def cause_in_log(log_path: Path) -> str:
    lines = log_tail(log_path)
    ready = [number for number, line in enumerate(lines) if _READY in line]
    lines = lines[ready[-1] + 1 :] if ready else lines
    # The first error is the cause. Those that follow come from other processes losing their peer.
    for line in lines:
        if _EXCEPTION.match(line) or _FATAL.search(line):
            return line[:600]
    if not lines:
        return "its log shows no error"
    return "its log shows no error, and ends:" + "".join(
        f"\n    {line[:200]}" for line in lines[-_SHOWN_LINES:]
    )


def _describe_status(status: int) -> str:
    if status - 128 in signal.Signals.__members__.values():
        return f"was ended by {signal.Signals(status - 128).name}"
    return f"exited with status {status}"
