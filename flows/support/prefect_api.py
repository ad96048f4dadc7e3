"""The Prefect API that flows report to: the user's own, or one started here."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import httpx
from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.context import SyncClientContext
from prefect.exceptions import PrefectException
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED,
    PREFECT_LOGGING_TO_API_ENABLED,
    get_current_settings,
    temporary_settings,
)

from k3repro.core.errors import BadInput, InfrastructureError
from k3repro.core.paths import home_dir
from k3repro.core.progress import log, step
from k3repro.flows.support.link import PATIENCE_S, deliver_or_drop, link_of
from k3repro.flows.support.private_server import PrivateServer, private_server, starting_server
from k3repro.machines.leftovers import end_leftovers
from k3repro.machines.ports import local_url, why_unavailable

_STARTUP_TIMEOUT_S = 300
_Result = TypeVar("_Result")


def configured_url() -> str | None:
    return get_current_settings().api.url


def is_reachable() -> bool:
    impatient = temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0})
    with impatient, get_client({"timeout": PATIENCE_S}, sync_client=True) as client:
        return client.api_healthcheck() is None


def require_server() -> None:
    """Work pools live on a server that their workers can reach."""
    if not (url := configured_url()):
        raise BadInput(
            "work pools need a Prefect server; start one with `prefect server start`, and set "
            "PREFECT_API_URL here and on each worker"
        )
    if not is_reachable():
        raise InfrastructureError(f"Prefect at {url} does not answer; start it")


@contextmanager
def api_for_one_run() -> Iterator[None]:
    """The configured API if it answers, and otherwise one that lasts for the block."""
    with ExitStack() as stack:
        if not _use_configured():
            url = stack.enter_context(private_server()).url_when_ready()
            stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        stack.callback(deliver_or_drop, PATIENCE_S)
        yield


def call_regardless(
    flow: Flow[..., _Result], arguments: Sequence[object], private: PrivateServer | None = None
) -> _Result:
    """Call a flow, which ends as it would have whatever becomes of Prefect's server.

    `private` was started early, in case no other server is configured.
    """
    with ExitStack() as stack:
        if not _use_configured():
            private = private or stack.enter_context(private_server())
            stack.enter_context(temporary_settings({PREFECT_API_URL: private.starting.url}))
        elif private:
            private.starting.process.ask_to_stop()
            private = None
        # That check would ask the server before there is a link.
        stack.enter_context(
            temporary_settings({PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED: False})
        )
        link = link_of(stack.enter_context(SyncClientContext()).client)
        stack.callback(lambda: deliver_or_drop(0 if link.is_lost else PATIENCE_S))
        try:
            if private:
                private.url_when_ready()
        except InfrastructureError as error:
            link.lose(error)
        try:
            if not link.is_lost:
                return flow(*arguments)
        except (httpx.HTTPError, PrefectException) as error:
            if link.has_a_run:
                raise
            link.lose(error)
        # No flow run could begin. Its tasks keep their own states, and so need no server.
        with temporary_settings({PREFECT_LOGGING_TO_API_ENABLED: False}):
            return flow.fn(*arguments)


def _use_configured() -> bool:
    if not (url := configured_url()):
        return False
    if not (reachable := is_reachable()):
        log.warning("Prefect at %s does not answer, so this run will not show there.", url)
    return reachable


@contextmanager
def local_server(host: str, port: int) -> Iterator[str]:
    """A full Prefect server, with its scheduler and UI, on the user's own Prefect database."""
    end_leftovers()
    if problem := why_unavailable(host, port):
        raise InfrastructureError(
            f"{problem}. If Prefect runs there, set PREFECT_API_URL={local_url(host, port)}/api; "
            "otherwise choose another --port"
        )
    arguments = ["-m", "prefect", "server", "start"]
    log_path = home_dir() / "prefect-server.log"
    # Without these, `prefect deployment run --watch` shows no line of a run's log.
    streaming = {
        f"PREFECT_SERVER_LOGS_STREAM_{part}_ENABLED": "1" for part in ("OUT", "PUBLISHING")
    }
    env = streaming | dict(os.environ)
    with starting_server(arguments, env, host, port, log_path, 10) as server:
        with step("Starting Prefect"):
            server.wait_until_ready(_STARTUP_TIMEOUT_S)
        try:
            with temporary_settings({PREFECT_API_URL: server.url}):
                yield server.url
        finally:
            deliver_or_drop(PATIENCE_S)
