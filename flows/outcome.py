"""How a run shows in Prefect: its progress as logs, and its status as the flow run's state."""

import contextvars
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_run_logger

from k3repro.core.errors import InfrastructureError, K3ReproError, UntrustedResult
from k3repro.core.progress import log, logging_to
from k3repro.core.records import RunRecord
from k3repro.core.trust import failures

_SHOWN_FAILURES = 5


class RunNotValid(K3ReproError):
    """The run is stored, as `quarantined` or `failed`."""

    def __init__(self, record: RunRecord) -> None:
        causes = record.error or "; ".join(failures(record)[:_SHOWN_FAILURES])
        super().__init__(f"run {record.run_id} is {record.status}: {causes}")
        self.record = record
        kind = UntrustedResult if record.status == "quarantined" else InfrastructureError
        self.exit_code = kind.exit_code

    def __reduce__(self) -> tuple[type, tuple[RunRecord]]:
        return RunNotValid, (self.record,)


def require_valid(record: RunRecord) -> RunRecord:
    if record.status != "valid":
        raise RunNotValid(record)
    return record


class _Forward(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._logger, self._context = get_run_logger(), contextvars.copy_context()

    def emit(self, record: logging.LogRecord) -> None:
        # A thread with no context knows no API, and Prefect would start a server of its own for it.
        self._context.copy().run(self._logger.log, record.levelno, "%s", record.getMessage())


@contextmanager
def progress_in_prefect() -> Iterator[None]:
    propagated, log.propagate = log.propagate, False  # Or Prefect would print each line twice.
    try:
        with logging_to(_Forward()):
            yield
    finally:
        log.propagate = propagated
