"""A k3repro command that reports each step it takes, and can be killed at any of them.

The command is forked from this interpreter, which spares it some seconds of imports. Its code is
unchanged: a log handler reports its progress lines, and an audit hook its writes to the home.
"""

import contextlib
import logging
import multiprocessing
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from k3repro.cli.main import main
from k3repro.core.progress import log

_PATIENCE_S = 300
_VERBS = {"open": "open", "os.rename": "rename", "os.remove": "remove", "os.mkdir": "make"}


@dataclass(frozen=True)
class Mark:
    """A progress line, or a file operation that is about to happen."""

    text: str
    is_write: bool
    after_s: float
    """The time that the command has worked since its last mark."""

    @property
    def kind(self) -> str:
        """The same in every run."""
        text = re.sub(r"\d{8}-\d{6}-\w{6}", "RUN", self.text.partition("\n")[0].strip())
        return re.sub(r"\d[\d.,]*\d|\d", "N", re.sub(r"\.\w{8}\.partial", ".partial", text))[:90]


@dataclass(frozen=True)
class Aim:
    kind: str
    occurrence: int = 1
    delay_s: float = 0
    """With none, the command is killed while it waits at the mark."""
    keepers_too: bool = False


@dataclass
class Ending:
    marks: list[Mark] = field(default_factory=list)
    exit_code: int | None = None
    output: str = ""
    orphans: list[psutil.Process] = field(default_factory=list)
    """What the command had started, and was alive when it was killed."""

    @property
    def killed(self) -> bool:
        return self.exit_code == -9


def command(
    home: Path,
    arguments: Sequence[object],
    aim: Aim | None = None,
    on_mark: Callable[[Mark], None] = lambda _: None,
) -> Ending:
    ours, theirs = multiprocessing.Pipe()
    output, ending = home.with_suffix(".log"), Ending()
    process = multiprocessing.get_context("fork").Process(
        target=_child, args=(home, [*map(str, arguments)], (ours, theirs), output)
    )
    process.start()
    theirs.close()
    deadline = time.monotonic() + _PATIENCE_S
    with ours, contextlib.suppress(EOFError, ConnectionError):
        while ours.poll(max(0, deadline - time.monotonic())):
            ending.marks.append(mark := ours.recv())
            on_mark(mark)
            seen = sum(one.kind == mark.kind for one in ending.marks)
            if aim and (aim.kind, aim.occurrence) == (mark.kind, seen):
                deadline = time.monotonic() + aim.delay_s
            if time.monotonic() >= deadline:
                break
            ours.send(None)
        ending.orphans = _kill(psutil.Process(process.pid), bool(aim and aim.keepers_too))
    process.join()
    ending.exit_code, ending.output = process.exitcode, output.read_text()
    return ending


def _kill(process: psutil.Process, keepers_too: bool) -> list[psutil.Process]:
    process.suspend()  # So that it gets no further while its children are listed.
    family = process.children(recursive=True)
    for one in [*(process.children() if keepers_too else ()), process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            one.kill()
    return family


def _child(home: Path, arguments: list[str], pipe: Sequence[Connection], output: Path) -> None:
    unused, parent = pipe
    unused.close()  # Or it would wait for ever on a script that has died.
    with output.open("w") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    os.environ["K3REPRO_HOME"], sys.argv = str(home), ["k3repro", *arguments]
    pid, turn, since_s = os.getpid(), threading.Lock(), time.monotonic()

    def report(text: str, is_write: bool) -> None:
        nonlocal since_s
        if os.getpid() == pid:
            with turn:
                parent.send(Mark(text, is_write, time.monotonic() - since_s))
                parent.recv()
                since_s = time.monotonic()

    def audit(event: str, given: tuple[object, ...]) -> None:
        if event not in _VERBS or not (path := str(given[0])).startswith(f"{home}/"):
            return
        # Libraries write without this hook's knowledge, but a partial file is opened to sync it.
        is_read = event == "open" and given[1] in ("r", None) and ".partial" not in path
        is_idle = event == "os.mkdir" and Path(path).exists()
        is_idle |= event == "os.remove" and not Path(path).exists()
        if not (is_read or is_idle or "/logs" in path):
            report(f"{_VERBS[event]} {Path(path).relative_to(home)}", True)

    class Reporter(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            report(record.getMessage(), False)

    log.addHandler(Reporter())
    sys.addaudithook(audit)
    main()
