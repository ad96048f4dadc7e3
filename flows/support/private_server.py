"""A Prefect server for one run. Nothing here imports Prefect, so it starts before that import."""

import os
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import httpx

from k3repro.core.errors import InfrastructureError
from k3repro.core.files import replacing
from k3repro.core.paths import cache_dir
from k3repro.core.progress import step
from k3repro.core.threads import started
from k3repro.machines.ports import LOOPBACK, free_ports, local_url
from k3repro.machines.supervised import Command, Process, supervised

_PRIVATE_TIMEOUT_S = 120
# A fifth of the server's start would go to collecting garbage, of which imports leave none.
_UVICORN = "import gc, uvicorn; gc.set_threshold(1_000_000); uvicorn.main()"


@dataclass(frozen=True)
class StartingServer:
    url: str
    process: Process

    def wait_until_ready(self, timeout_s: float, route: str = "health") -> None:
        deadline, log_path = time.monotonic() + timeout_s, self.process.log_path
        with httpx.Client(trust_env=False) as client:
            while not _answers(client, f"{self.url}/{route}"):
                if (status := self.process.wait(0.1)) is not None:
                    from k3repro.machines.diagnosis import diagnose  # Slow to import.

                    cause = diagnose(log_path).of_exit(status)
                    raise InfrastructureError(f"Prefect's server {cause}")
                if time.monotonic() > deadline:
                    raise InfrastructureError(f"Prefect's server did not start; see {log_path}")


def _answers(client: httpx.Client, url: str) -> bool:
    try:
        client.get(url)
    except httpx.HTTPError:
        return False
    return True


@contextmanager
def starting_server(
    arguments: list[str], env: dict[str, str], host: str, port: int, log_path: Path, grace_s: float
) -> Iterator[StartingServer]:
    url = f"{local_url(host, port)}/api"
    argv = [sys.executable, *arguments, "--host", host, "--port", str(port)]
    command = Command(argv, env | {"PREFECT_API_URL": url})
    # Prefect's client would send even loopback traffic to a proxy in the user's shell.
    for name in ("no_proxy", "NO_PROXY"):
        os.environ[name] = ",".join(filter(None, (os.environ.get(name), httpx.URL(url).host)))
    with supervised(command, log_path, grace_s=grace_s) as process:
        yield StartingServer(url, process)


@dataclass(frozen=True)
class PrivateServer:
    starting: StartingServer
    database: Path
    ready: Future[None]

    def url_when_ready(self) -> str:
        with step("Starting Prefect"):
            self.ready.result()
        if not _blank().exists():
            # Without the copy, the next start is only slower.
            with (
                suppress(OSError, sqlite3.Error),
                replacing(_blank()) as copy,
                closing(sqlite3.connect(self.database)) as db,
            ):
                db.execute("VACUUM INTO ?", [str(copy)])
        return self.starting.url


@contextmanager
def private_server() -> Iterator[PrivateServer]:
    """It is still starting when the block begins. Prefect's own would outlive a killed run."""
    with tempfile.TemporaryDirectory(prefix="k3repro-prefect-") as name:
        folder, migrated = Path(name), _blank().exists()
        if migrated:
            shutil.copyfile(_blank(), folder / "prefect.db")
        factory = "prefect.server.api.server:create_app"
        arguments = ["-c", _UVICORN, "--factory", factory, "--no-access-log"]
        env = {
            **{name: value for name, value in os.environ.items() if "DATABASE" not in name},
            "PREFECT_HOME": str(folder),
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(not migrated),
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
            "PREFECT_UI_ENABLED": "false",
            "PREFECT__SERVER_EPHEMERAL": "1",  # No scheduler or other service polls beside a cell.
        }
        (port,) = free_ports(1)
        with starting_server(arguments, env, LOOPBACK, port, folder / "log", 0) as starting:
            # The server builds its routes when they are first asked for, and this is a late one.
            wait = partial(starting.wait_until_ready, _PRIVATE_TIMEOUT_S, "admin/storage")
            with started([wait], 1) as (ready,):
                yield PrivateServer(starting, folder / "prefect.db", ready)


def _blank() -> Path:
    """Migrating an empty database takes ten seconds, so the first run keeps the result."""
    return cache_dir() / "prefect" / f"blank-{version('prefect')}.db"
