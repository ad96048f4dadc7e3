"""One launch of SGLang, from its start to the end of its last process."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from k3repro.core.errors import ServerError
from k3repro.core.progress import format_duration, log, step
from k3repro.core.records import LaunchRecord, WeightsRecord
from k3repro.core.specs import Workload
from k3repro.tasks.process.diagnosis import cause_of_exit
from k3repro.tasks.process.ports import free_ports, local_url, why_unavailable
from k3repro.tasks.process.supervised import Process, last_log_line, supervised
from k3repro.tasks.provision.engine import Engine, scratch_folder
from k3repro.tasks.serve.api import Api
from k3repro.tasks.serve.command import Placement, server_arguments, server_env, server_module
from k3repro.tasks.store.run import Run

# When a scheduler dies, its streams break some seconds before the main process exits.
_DYING_S = 20
# The HTTP process and at least one scheduler.
_FEWEST_PLUGIN_REPORTS = 2


@dataclass(frozen=True)
class Server:
    launch: LaunchRecord
    api: Api
    process: Process
    info: dict[str, Any]

    @property
    def running_request_cap(self) -> int | None:
        """How many requests the server really runs at once, over all data-parallel ranks."""
        states = self.info.get("internal_states") or [{}]
        caps = [state.get("effective_max_running_requests_per_dp") for state in states]
        return None if None in caps else sum(caps)

    @property
    def token_capacity(self) -> int | None:
        """The most tokens that the KV cache can hold, counting every rank that adds to it."""
        pool = self.info.get("max_total_num_tokens")
        ranks = len(self.info.get("internal_states") or [{}]) * (self.info.get("dcp_size") or 1)
        return int(pool * ranks) if pool else None

    def why_not_at_once(self, workload: Workload, concurrency: int) -> str | None:
        """Requests that do not fit would queue, and the figure would claim a load never run."""
        cap, capacity = self.running_request_cap, self.token_capacity
        if cap is not None and concurrency > cap:
            return f"the server runs at most {cap} requests at once; raise max-running-requests"
        if capacity is not None and concurrency * workload.held_tokens > capacity:
            fitting = capacity // workload.held_tokens
            return (
                f"the server's cache of {capacity:,} tokens holds {fitting} such requests at once"
            )
        return None

    def require_alive(self) -> None:
        self.api.server_info(timeout_s=min(_DYING_S, self.api.timeout_s))


@contextmanager
def running_server(run: Run, arm: str, engine: Engine, weights: WeightsRecord) -> Iterator[Server]:
    """A ready server for the block. A `ServerError` from it gains the cause from the log."""
    recipe = run.recipe
    spare_port, nccl_port = free_ports(2)
    port = recipe.server.port or spare_port
    api = Api(local_url(recipe.server.host, port), recipe.server.stall_timeout_s)
    with scratch_folder() as scratch:
        name = f"k3repro-{secrets.token_hex(8)}"
        placement = Placement(weights.path, port, nccl_port, name, scratch)
        env = server_env(recipe, arm, placement)
        command = engine.command(
            server_module(recipe), server_arguments(recipe, arm, placement), env
        )
        launch = run.add_launch(arm, list(command.argv), env)
        if problem := why_unavailable(recipe.server.host, port):
            raise ServerError(f"{problem}; stop what holds it, or change server.port")
        log_path = run.folder.server_log(launch)
        with supervised(command, log_path, holding=[run.machine_lock]) as process:
            try:
                started = time.monotonic()
                with step(f"Starting SGLang for arm {arm}", lambda: last_log_line(log_path)):
                    info = _await_ready(api, process, name, recipe.server.startup_timeout_s)
                startup_s = time.monotonic() - started
                log.info("  ready after %s", format_duration(startup_s))
                run.set_server_info(launch, startup_s, info)
                _require_plugin(placement)
                yield Server(launch, api, process, info)
            except ServerError as error:
                raise ServerError(_explain(error, api, process)) from error
            finally:
                log.info("Stopping the server")


def _await_ready(api: Api, process: Process, name: str, timeout_s: float) -> dict[str, Any]:
    deadline = time.monotonic() + timeout_s
    while not api.is_ready():
        if process.wait(0.25) is not None:
            raise ServerError("it never became ready")
        if time.monotonic() > deadline:
            raise ServerError(
                f"the server was not ready after {format_duration(timeout_s)}; if it was still "
                f"loading, raise server.startup_timeout_s: {last_log_line(process.log_path)}"
            )
    info = api.server_info()
    # SGLang opens its port only after the load, so another server may have taken it meanwhile.
    if info.get("served_model_name") != name:
        raise ServerError(
            f"the server at {api.url} is not the one that this run started; "
            "stop it, or change server.port"
        )
    return info


def _require_plugin(placement: Placement) -> None:
    reports = len(list(placement.scratch.glob("*.json")))
    if reports < _FEWEST_PLUGIN_REPORTS:
        raise ServerError(
            f"the k3repro plugin loaded in {reports} of SGLang's processes, not in all; "
            'look for "plugin" in the log, and unset SGLANG_PLUGINS if the recipe sets it'
        )


def _explain(error: ServerError, api: Api, process: Process) -> str:
    status = process.wait()
    if status is None and not _answers(api):
        status = process.wait(min(_DYING_S, api.timeout_s))
    cause = str(error)
    if status is not None:
        cause = f"the server {cause_of_exit(status, process.log_path)}\n  Seen as: {error}"
    return f"{cause}\n  Server log: {process.log_path}"


def _answers(api: Api) -> bool:
    try:
        api.server_info(timeout_s=2)
    except ServerError:
        return False
    return True
