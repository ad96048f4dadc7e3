"""How a run shows in Prefect: its lines as logs, an artifact of its progress, and its state."""

import contextvars
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import cast
from uuid import UUID

import rich.markup
from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.events.worker import EventsWorker

from k3repro.analysis.progress import Progress, progress_lines, provisional_table
from k3repro.analysis.summary import escaped, markdown_table
from k3repro.core.outcome import RunNotValid
from k3repro.core.progress import log, logging_to
from k3repro.core.records import RunRecord
from k3repro.core.secrets import redact_text
from k3repro.flows.support.link import PATIENCE_S, link_of, unlink
from k3repro.tasks.run.tracker import ENDED, audience

_LONGEST_CAUSE = 2000
_ARTIFACT_WAIT_S = 0.25


def require_valid(record: RunRecord) -> RunRecord:
    if record.status != "valid":
        error = RunNotValid(record)
        _tell_watchers(error)
        raise error
    return record


def _tell_watchers(error: Exception) -> None:
    """From a server with its default settings, `--watch` prints only events, by their names."""
    context = FlowRunContext.get()
    if not context or not context.flow_run or not context.flow_run.deployment_id:
        return
    cause = redact_text(" ".join(str(error).split()))[:_LONGEST_CAUSE]
    with suppress(Exception):
        resource = {
            "prefect.resource.id": f"k3repro.failure.{context.flow_run.id}",
            "prefect.resource.name": rich.markup.escape(cause),
        }
        emit_event("k3repro.run.failed", resource)
        # It stops reading at the event of the final state, so this one must be there first.
        EventsWorker.drain_all(timeout=PATIENCE_S / 2, at_exit=False)


class _Forward(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._logger, self._context = get_run_logger(), contextvars.copy_context()

    def emit(self, record: logging.LogRecord) -> None:
        # A thread with no context knows no API, and Prefect would start a server of its own for it.
        self._context.copy().run(self._logger.log, record.levelno, "%s", record.getMessage())


@contextmanager
def logs_in_prefect() -> Iterator[None]:
    propagated, log.propagate = log.propagate, False  # Or Prefect would print each line twice.
    try:
        with logging_to(_Forward()):
            yield
    finally:
        log.propagate = propagated


class _Artifact:
    """The run's progress. A quick server has it before the next cell begins; a slow one, later."""

    def __init__(self) -> None:
        self._context = contextvars.copy_context()
        self._id: UUID | None = None
        self._sender: threading.Thread | None = None

    def __call__(self, progress: Progress) -> None:
        if self._sender and progress.stage == ENDED:
            self._sender.join()  # The link bounds this, and the last word must not be dropped.
        if self._sender and self._sender.is_alive():
            return
        self._sender = threading.Thread(
            target=self._context.copy().run, args=(self._send, progress), daemon=True
        )
        self._sender.start()
        self._sender.join(None if progress.stage == ENDED else _ARTIFACT_WAIT_S)

    def _send(self, progress: Progress) -> None:
        percent = 100 * progress.cells_done / max(1, progress.cells_expected)
        blocks = [escaped(line) for line in progress_lines(progress)]
        if (table := provisional_table(progress)).rows:
            blocks += [f"**{table.title}**", markdown_table(table)]
        text = "\n\n".join(blocks)
        with suppress(Exception):  # If the server is gone, the link has said so.
            if self._id:
                update_progress_artifact(self._id, percent, text)
            else:
                self._id = cast(UUID, create_progress_artifact(percent, "k3repro-progress", text))


@contextmanager
def progress_in_prefect() -> Iterator[None]:
    """Show the run that is opened in the block, without ever holding it up for Prefect's sake."""
    if not (context := FlowRunContext.get()) or not (flow_run := context.flow_run):
        yield  # Prefect's server failed before a flow run could begin.
        return
    client = get_client(sync_client=True)
    link_of(client).has_a_run = True
    with ExitStack() as stack:
        if flow_run.deployment_id or flow_run.parent_task_run_id:
            # Its state is all that its caller gets, which is worth Prefect's own long retries.
            stack.callback(unlink, client)
        stack.callback(audience.reset, audience.set(_Artifact()))
        stack.enter_context(logs_in_prefect())
        try:
            yield
        except Exception as error:
            _tell_watchers(error)
            raise
