"""Keeping a run from waiting for a Prefect server that has died or hangs.

Left alone, Prefect's client tries a request six times, for a minute each. The flow fails if its
last state cannot be stored, and the process does not exit until every log line is delivered.
Prefect has no setting for the last two, so this is the one module that reaches into its internals.
"""

import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

import httpx
from prefect import State
from prefect._internal.concurrency.services import _active_services
from prefect._internal.concurrency.threads import wait_for_global_loop_exit
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import OrchestrationResult, SetStateStatus, StateAcceptDetails
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from k3repro.core.progress import log
from k3repro.core.threads import in_parallel, started

PATIENCE_S = 10.0
_CANCELLING_S = 1.0
_UNANSWERED = "Prefect's server does not answer"


class Link:
    """Stands in for a client's `send`. Once a request has failed, no other is waited for."""

    def __init__(self, client: SyncPrefectClient) -> None:
        self._send, self._set_state = client._client.send, client.set_flow_run_state
        self._warned, self._retrying = threading.Lock(), threading.Lock()
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}):
            self._context = contextvars.copy_context()
        self.is_lost = False
        self.has_a_run = False
        """Whether the flow's own code has begun."""

    def __call__(self, request: httpx.Request, **options: Any) -> httpx.Response:
        job = partial(self._context.copy().run, self._send, request, **options)
        if self.is_lost:
            if self._retrying.acquire(blocking=False):
                threading.Thread(target=self._try_again, args=(job,), daemon=True).start()
            raise httpx.TransportError(_UNANSWERED)
        try:
            with started([job], 1) as (answer,):
                return answer.result(PATIENCE_S)
        except TimeoutError:
            self.lose(f"no answer in {PATIENCE_S:g} s")
        except httpx.HTTPError as error:
            if isinstance(error, httpx.HTTPStatusError) and error.response.is_client_error:
                raise
            self.lose(error)
        raise httpx.TransportError(_UNANSWERED)

    def _try_again(self, job: Callable[[], object]) -> None:
        """Nobody waits for it. A server that has been restarted hears the rest of the run."""
        with suppress(Exception):
            job()
            self.is_lost = False
        self._retrying.release()

    def set_state(
        self, flow_run_id: UUID, state: State[Any], force: bool = False
    ) -> OrchestrationResult[Any]:
        """A run that has ended keeps its result or its error, even if Prefect never hears of it."""
        try:
            return self._set_state(flow_run_id, state, force=force)
        except httpx.HTTPError as error:
            if not state.is_final():
                raise
            self.lose(error)
            return OrchestrationResult(
                state=state, status=SetStateStatus.ACCEPT, details=StateAcceptDetails()
            )

    def lose(self, cause: object) -> None:
        self.is_lost = True
        if self._warned.acquire(blocking=False):
            said = str(cause).partition("\n")[0] or type(cause).__name__
            log.warning("Warning: Prefect's server failed (%s). The run goes on without it.", said)


def link_of(client: SyncPrefectClient) -> Link:
    """From now on, the client's requests go through it."""
    if not isinstance(link := client._client.send, Link):
        link = Link(client)
        vars(client._client)["send"], vars(client)["set_flow_run_state"] = link, link.set_state
    return link


def unlink(client: SyncPrefectClient) -> None:
    del vars(client._client)["send"], vars(client)["set_flow_run_state"]


def deliver_or_drop(timeout_s: float) -> None:
    """Give the queued logs and events that long. The process's exit then waits for none."""
    # In a thread: under an event loop, such as a notebook's, `drain_all` would not wait.
    drains = [APILogWorker.drain_all, EventsWorker.drain_all]
    in_parallel(lambda drain, _: drain(timeout=timeout_s / 2, at_exit=False), drains, 1)
    stuck = [
        (service._loop, done)
        for service in list(_active_services)
        if service._stopped and (done := service._done_event) and not done.is_set()
    ]
    for loop, done in stuck:
        assert loop is not None
        with suppress(RuntimeError):  # An earlier call has closed that loop.
            loop.call_soon_threadsafe(done.set)
    if stuck:
        # A thread that is still at work in Pydantic when Python exits aborts the process.
        wait_for_global_loop_exit(_CANCELLING_S)
