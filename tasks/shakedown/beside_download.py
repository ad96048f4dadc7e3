"""A shakedown in a thread of its own, for as long as the weights are on their way."""

import contextvars
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from k3repro.core.errors import InfrastructureError, SettingsAtFault
from k3repro.core.progress import log
from k3repro.tasks.shakedown.launches import Shakedown
from k3repro.tasks.shakedown.outcome import ArmOutcome

# A download that is over by then has left no time to use.
HEAD_START_S = 3.0

_in_shakedown = contextvars.ContextVar("in_shakedown", default=False)


class _Marking(logging.Filter):
    """Its lines come between the download's, and must not be taken for the real launch's."""

    def filter(self, record: logging.LogRecord) -> bool:
        if _in_shakedown.get():
            record.msg = f"[shakedown] {record.msg}"
        return True


class BesideDownload:
    def __init__(self, shakedown: Shakedown) -> None:
        self._shakedown = shakedown
        self._failed: ArmOutcome | None = None
        self.outcomes: list[ArmOutcome] = []

    def require_no_failure(self) -> None:
        """Cheap enough for the download to call all the time."""
        if failed := self._failed:
            kind = SettingsAtFault if failed.remedies else InfrastructureError
            raise kind(
                f"arm {failed.arm} failed its shakedown, and would fail on the real weights: "
                f"{failed.error}\n"
                "  What has been downloaded is kept. --no-shakedown runs the recipe as it is."
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        """However the block ends, the server has ended before anything else uses the GPUs."""
        marking = _Marking()
        thread = threading.Thread(target=contextvars.copy_context().run, args=(self._work,))
        log.addFilter(marking)
        try:
            thread.start()
            yield
        finally:
            self._shakedown.abandoned.set()
            if thread.is_alive():
                thread.join()
            log.removeFilter(marking)
        self.require_no_failure()

    def _work(self) -> None:
        shakedown = self._shakedown
        if shakedown.abandoned.wait(HEAD_START_S):
            return
        _in_shakedown.set(True)
        log.info("Trying each arm on dummy weights meanwhile. Logs: %s", shakedown.logs)
        try:
            for outcome in shakedown.outcomes():
                self.outcomes.append(outcome)
                _announce(outcome)
                if outcome.outcome == "failed":
                    self._failed = outcome
                    return
        except Exception as error:  # The shakedown's own trouble is no reason to lose a run.
            log.warning("Warning: it could not go on: %s: %s", type(error).__name__, error)
        if shakedown.abandoned.is_set():
            log.info("Cut short")


def _announce(outcome: ArmOutcome) -> None:
    for warning in outcome.warnings:
        log.warning("Warning: arm %s: %s", outcome.arm, warning)
    if fixes := ", ".join(outcome.passes_without):
        said = "Warning: arm %s passed only without %s, so the run leaves that out: %s"
        log.warning(said, outcome.arm, fixes, outcome.error)
    elif outcome.outcome == "unexplained":
        log.warning("Warning: %s, so the run goes on: %s", outcome.headline, outcome.error)
    else:
        log.info("%s", outcome.headline)
