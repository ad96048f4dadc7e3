"""How a run shows in Prefect: its progress as logs, and its status as the flow run's state."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_run_logger

from k3repro.core.errors import InfrastructureError, K3ReproError, UntrustedResult
from k3repro.core.progress import logging_to
from k3repro.core.records import RunRecord
from k3repro.core.trust import failures

_SHOWN_FAILURES = 5


class RunNotValid(K3ReproError):
    """The run is stored, as `quarantined` or `failed`."""

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record)
        self.record = record
        kind = UntrustedResult if record.status == "quarantined" else InfrastructureError
        self.exit_code = kind.exit_code

    def __str__(self) -> str:
        causes = self.record.error or "; ".join(failures(self.record)[:_SHOWN_FAILURES])
        return f"run {self.record.run_id} is {self.record.status}: {causes}"


def require_valid(record: RunRecord) -> RunRecord:
    if record.status != "valid":
        raise RunNotValid(record)
    return record


class _Forward(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._logger = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.log(record.levelno, "%s", record.getMessage())


@contextmanager
def progress_in_prefect() -> Iterator[None]:
    with logging_to(_Forward()):
        yield
