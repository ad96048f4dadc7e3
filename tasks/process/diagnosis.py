"""Why a child process died or hangs, from its exit status and its log."""

import functools
import re
import signal
from importlib import resources
from pathlib import Path

from pydantic import BaseModel, ConfigDict
from ruamel.yaml import YAML

from k3repro.tasks.process.supervised import log_tail

_EXCEPTION = re.compile(r"^(\w+\.)*\w*(Error|Exception|Exit)\b(:.*)?$")
_FATAL = re.compile(r": error: |Fatal Python error|crashed with exit code|Memory access fault")
# What SGLang ("[time TP3] "), torch ("[rank3]: ") and srun ("1: ") put before a line.
_PREFIX = re.compile(r"^(\d+: |\[[^\]]*\]:?|\s)+")
_HARMLESS = re.compile(r"^(Ignore import error|server_args=)")
# An error before this line was one that the server survived.
_READY = "The server is fired up"
_SHOWN_LINES = 6
# Eight ranks write their tracebacks at once, so a frame can be this far from its exception.
_NEARBY_LINES = 40


class _Failure(BaseModel):
    """An entry of known_failures.yaml."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    line: re.Pattern[str]
    after: re.Pattern[str] | None = None
    unless_after: re.Pattern[str] | None = None
    symptom: bool = False
    remedy: str

    def is_at(self, lines: list[str], number: int) -> bool:
        if not self.line.search(lines[number]):
            return False
        if self.after is None:
            return True
        for earlier in reversed(lines[max(0, number - _NEARBY_LINES) : number]):
            if self.unless_after and self.unless_after.search(earlier):
                return False
            if self.after.search(earlier):
                return True
        return False


def cause_of_exit(status: int, log_path: Path) -> str:
    """A sentence's end, such as `exited with status 1: RuntimeError: ...`."""
    cause = f"{_describe_status(status)}: {cause_in_log(log_path)}"
    # The kernel's OOM killer gives its victim no chance to write a line. SGLang says when it kills
    # itself, as it does after a worker's error.
    by_itself = any("kill_process_tree called" in line for line in log_tail(log_path))
    if status - 128 == signal.SIGKILL and not (by_itself or known_failure(log_path)):
        cause += "\nIf nobody killed it, the host ran out of memory: `dmesg -T` shows that."
    return cause


def cause_in_log(log_path: Path) -> str:
    lines = _lines_since_ready(log_path)
    if known := _recognise(lines):
        return known
    # The first error is the cause. Those that follow come from other processes losing their peer.
    for line in lines:
        if _EXCEPTION.match(line) or _FATAL.search(line):
            return line[:600]
    if not lines:
        return "its log shows no error"
    return "its log shows no error, and ends:" + "".join(
        f"\n    {line[:200]}" for line in lines[-_SHOWN_LINES:]
    )


def known_failure(log_path: Path) -> str | None:
    """The line that shows a known failure, and its remedy. A server may hang after writing one."""
    return _recognise(_lines_since_ready(log_path))


def _lines_since_ready(log_path: Path) -> list[str]:
    lines = [_PREFIX.sub("", line) for line in log_tail(log_path)]
    ready = [number for number, line in enumerate(lines) if _READY in line]
    lines = lines[ready[-1] + 1 :] if ready else lines
    return [line for line in lines if line and not _HARMLESS.match(line)]


def _recognise(lines: list[str]) -> str | None:
    found = [
        (number, failure)
        for number in range(len(lines))
        for failure in _known_failures()
        if failure.is_at(lines, number)
    ]
    if not found:
        return None
    number, failure = min(found, key=lambda match: (match[1].symptom, match[0]))
    text = f"{lines[number][:600]}\nThis is {failure.name}. {failure.remedy}"
    if "server.flags." in failure.remedy and "arms.ARM" not in failure.remedy:
        text += " Where an arm sets a flag itself, change arms.ARM.flags.NAME instead."
    # A symptom must not hide an error that no entry knows.
    earlier = next(filter(_EXCEPTION.match, lines[:number]), None) if failure.symptom else None
    return f"{earlier[:600]}\nThen: {text}" if earlier else text


@functools.cache
def _known_failures() -> list[_Failure]:
    text = resources.files(__package__).joinpath("known_failures.yaml").read_text()
    return [_Failure.model_validate(entry) for entry in YAML(typ="safe").load(text)]


def _describe_status(status: int) -> str:
    if status - 128 in signal.Signals.__members__.values():
        return f"was ended by {signal.Signals(status - 128).name}"
    return f"exited with status {status}"
