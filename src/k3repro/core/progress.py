"""Progress as log lines, which read the same in a terminal, a CI log and Prefect's UI."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from k3repro.core.inert import inert
from k3repro.core.secrets import redact_text

HEARTBEAT_S = 10.0


class _Redaction(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = inert(redact_text(record.getMessage())), None
        return True


log = logging.getLogger("k3repro")
log.setLevel(logging.INFO)
log.addFilter(_Redaction())


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Also send progress to `handler` during the block."""
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


_step_listeners: list[Callable[[str], None]] = []


@contextmanager
def steps_told_to(listener: Callable[[str], None]) -> Iterator[None]:
    """It is given a step's title before each of the step's lines, in the thread that logs it."""
    _step_listeners.append(listener)
    try:
        yield
    finally:
        _step_listeners.remove(listener)


def _tell(title: str) -> None:
    for listener in tuple(_step_listeners):
        listener(redact_text(title))


@contextmanager
def step(title: str, detail: Callable[[], str] = str) -> Iterator[None]:
    """Announce a step, and repeat it with its time and `detail()` for as long as it lasts."""
    _tell(title)
    log.info(title)
    started = time.monotonic()
    done = threading.Event()

    def beat() -> None:
        # A half-hour load gets a line a minute, and a short step one every ten seconds.
        while not done.wait(min(60.0, max(HEARTBEAT_S, (time.monotonic() - started) / 5))):
            _tell(title)
            elapsed = format_duration(time.monotonic() - started)
            log.info("  ... %s", "  ".join(filter(None, (elapsed, detail()))))

    threading.Thread(target=contextvars.copy_context().run, args=(beat,), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def format_size(size_bytes: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.2f} {unit}"
    return f"{size_bytes / 1e6:.0f} MB"
