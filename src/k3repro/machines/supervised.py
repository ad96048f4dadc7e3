"""Starting a command under a keeper."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from k3repro.core.errors import InfrastructureError
from k3repro.core.progress import log
from k3repro.core.secrets import is_credential, redact_forms, redact_text, remembered, shell_secrets
from k3repro.core.withheld import revealed
from k3repro.machines import leftovers
from k3repro.machines.keeper import HIDDEN_VARIABLE

_KEEPER = Path(__file__).with_name("keeper.py")
_KILL_WAIT_S = 120
_TAIL_BYTES = 256 * 1024
_CHATTER = re.compile(r"Warning: |warnings\.warn|HTTP/1\.1\"|^\s+\S+\(")


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    """What it sets, over `inherited`."""
    cleanup: Sequence[str] = ()
    """Run when the command has ended, for what is not among its descendants."""
    inherited: Mapping[str, str] = field(default_factory=dict, repr=False)
    stops_on_eof: bool = False
    """Whether the end of its standard input stops it better than SIGTERM does."""


def keeper_argv(command: Command, grace_s: float) -> list[str]:
    options = {"grace_s": grace_s, "cleanup": [*command.cleanup], "on_eof": command.stops_on_eof}
    # -P keeps this folder off the module path, and -E the command's own PYTHONPATH.
    return [sys.executable, "-P", "-E", str(_KEEPER), json.dumps(options), *command.argv]


@dataclass(frozen=True)
class Process:
    keeper: subprocess.Popen[bytes]
    log_path: Path

    def wait(self, timeout_s: float | None = 0) -> int | None:
        """The command's exit status, as a shell gives it, or None while it runs."""
        try:
            status = self.keeper.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return None
        return status if status >= 0 else 128 - status

    def ask_to_stop(self) -> None:
        assert self.keeper.stdin is not None
        self.keeper.stdin.close()


@contextmanager
def supervised(
    command: Command, log_path: Path, *, holding: Sequence[int] = (), grace_s: float = 10
) -> Iterator[Process]:
    """Run `command` during the block. Afterwards nothing that it started is left.

    `holding` are lock descriptors that stay held until then, even if this process is killed.
    """
    log_path.parent.mkdir(parents=True, exist_ok=True)
    argv = list(map(revealed, keeper_argv(command, grace_s)))
    env = {**command.inherited, **command.env}
    given = "\0".join([*argv, *env.values()])
    if any(value in given for value in remembered()):
        env[HIDDEN_VARIABLE] = json.dumps(remembered())
    with leftovers.registered(command.cleanup) as entry, log_path.open("ab") as output:
        keeper = subprocess.Popen(
            argv,
            env={**env, **entry.marker},
            cwd=log_path.parent,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            pass_fds=(entry.descriptor, *holding),
            # Ctrl-C goes to the run alone, which then stops its children in order.
            start_new_session=True,
        )
        process = Process(keeper, log_path)
        try:
            yield process
        finally:
            process.ask_to_stop()
            try:
                keeper.wait(grace_s + _KILL_WAIT_S)
            except subprocess.TimeoutExpired:
                log.warning("A child of process %d outlives SIGKILL; check the driver.", keeper.pid)


def run_to_end(
    command: Command, log_path: Path, *, holding: Sequence[int] = (), timeout_s: float | None = None
) -> int:
    with supervised(command, log_path, holding=holding, grace_s=2) as process:
        status = process.wait(timeout_s)
    if status is None:
        raise InfrastructureError(
            f"a job did not end in {timeout_s:g} s: {last_log_line(log_path)}"
        )
    return status


def log_tail(path: Path) -> list[str]:
    """The last lines of a log, without secrets. A redrawn progress bar counts as many lines."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return []
    return [line.rstrip() for line in redact_text(text).splitlines() if line.strip()]


def last_log_line(path: Path, width: int = 120, ignored: re.Pattern[str] = _CHATTER) -> str:
    """What a process is doing now, without its time stamp."""
    lines = [line for line in log_tail(path) if not (_CHATTER.search(line) or ignored.search(line))]
    return re.sub(r"^\[[\d: -]+\] ", "", lines[-1].strip())[:width] if lines else ""


def environment_without_secrets() -> dict[str, str]:
    """A value that a recipe passes may be a common word, such as a user's name in PATH."""
    secrets = shell_secrets()
    return {
        name: value
        for name, value in os.environ.items()
        if not is_credential(name, value) and redact_forms(value, secrets) == value
    }
