"""The Prefect API that flows report to: the user's own, or one started here."""

import os
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import prefect
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from k3repro.core.errors import BadInput, InfrastructureError
from k3repro.core.files import replacing
from k3repro.core.paths import cache_dir, home_dir
from k3repro.core.progress import log, step
from k3repro.tasks.process.diagnosis import cause_of_exit
from k3repro.tasks.process.leftovers import end_leftovers
from k3repro.tasks.process.ports import LOOPBACK, free_ports, local_url, why_unavailable
from k3repro.tasks.process.supervised import Command, supervised

_STARTUP_TIMEOUT_S = 300
_DRAIN_TIMEOUT_S = 10


def configured_url() -> str | None:
    return get_current_settings().api.url


def is_reachable() -> bool:
    with get_client(sync_client=True) as client:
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
    if url := configured_url():
        if is_reachable():
            yield
            return
        log.warning("Prefect at %s does not answer, so this run will not show there.", url)
    # Prefect's own temporary server would outlive a run that is killed.
    with tempfile.TemporaryDirectory(prefix="k3repro-prefect-") as folder:
        (port,) = free_ports(1)
        database = Path(folder) / "prefect.db"
        # Migrating an empty database takes ten seconds, so the first run keeps the result.
        blank = cache_dir() / "prefect" / f"blank-{prefect.__version__}.db"
        if blank.exists():
            shutil.copyfile(blank, database)
        arguments = ["-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"]
        env = {
            **{name: value for name, value in os.environ.items() if "DATABASE" not in name},
            "PREFECT_HOME": folder,
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_UI_ENABLED": "false",
            "PREFECT__SERVER_FINAL": "1",
            "PREFECT__SERVER_EPHEMERAL": "1",  # No scheduler or other service polls beside a cell.
        }
        with _server([*arguments, "--no-access-log"], env, LOOPBACK, port, Path(folder) / "log", 0):
            if not blank.exists():
                _copy_live_database(database, blank)
            yield


def _copy_live_database(source: Path, target: Path) -> None:
    with replacing(target) as partial, closing(sqlite3.connect(source)) as db:
        db.execute("VACUUM INTO ?", [str(partial)])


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
    with _server(arguments, dict(os.environ), host, port, log_path, 10) as url:
        yield url


@contextmanager
def _server(
    arguments: list[str], env: dict[str, str], host: str, port: int, log_path: Path, grace_s: float
) -> Iterator[str]:
    url = f"{local_url(host, port)}/api"
    argv = [sys.executable, *arguments, "--host", host, "--port", str(port)]
    command = Command(argv, env | {"PREFECT_API_URL": url})
    # Prefect's client would send even loopback traffic to a proxy in the user's shell.
    for name in ("no_proxy", "NO_PROXY"):
        os.environ[name] = ",".join(filter(None, (os.environ.get(name), httpx.URL(url).host)))
    with supervised(command, log_path, grace_s=grace_s) as process:
        deadline = time.monotonic() + _STARTUP_TIMEOUT_S
        with step("Starting Prefect"):
            while not _answers(url):
                if (status := process.wait(0.2)) is not None:
                    raise InfrastructureError(f"Prefect's server {cause_of_exit(status, log_path)}")
                if time.monotonic() > deadline:
                    raise InfrastructureError(f"Prefect's server did not start; see {log_path}")
        try:
            with temporary_settings({PREFECT_API_URL: url}):
                yield url
        finally:
            # What is still queued would otherwise be retried for a minute at exit.
            for worker in (APILogWorker, EventsWorker):
                worker.drain_all(timeout=_DRAIN_TIMEOUT_S, at_exit=False)


def _answers(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False).status_code == 200
    except httpx.HTTPError:
        return False
