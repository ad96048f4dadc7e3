"""One launch of SGLang, from its start to the end of its last process."""

import json
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from k3repro.core.errors import ServerError
from k3repro.core.progress import format_duration, log, step
from k3repro.core.records import RunRecord
from k3repro.environments.rules import simulation_problem
from k3repro.tasks.process import ports
from k3repro.tasks.process.nodes import Node
from k3repro.tasks.provision.engine import Engine, open_folder, scratch_folder
from k3repro.tasks.serve.api import Api
from k3repro.tasks.serve.command import Placement, Rank, report_folder, server_command, server_env
from k3repro.tasks.serve.ranks import Ranks, running_ranks
from k3repro.tasks.serve.server import DYING_S, Server
from k3repro.tasks.serve.site import Site
from k3repro.tasks.store.run import Run

# On every node: SGLang's main process and at least one scheduler.
_FEWEST_PLUGIN_REPORTS = 2
_SHARED_FOLDER_LAG_S = 90


@contextmanager
def running_server(run: Run, arm: str, engine: Engine, site: Site) -> Iterator[Server]:
    """A ready server for the block. A `ServerError` from it gains the cause from the log."""
    recipe, settings = run.recipe, run.recipe.server
    with scratch_folder() as scratch:
        placement, places = _place(run.record, site, scratch)
        commands = [server_command(recipe, arm, engine, placement, rank) for rank in places]
        env = server_env(recipe, arm, placement, places[0])
        launch = run.add_launch(arm, list(commands[0].argv), env)
        if site.is_local and (problem := ports.why_unavailable(settings.host, places[0].port)):
            raise ServerError(f"{problem}; stop what holds it, or change server.port")
        host = settings.host if site.is_local else str(places[0].address)
        api = Api(ports.local_url(host, places[0].port), settings.stall_timeout_s)
        placed = [node.place(command) for node, command in zip(site.nodes, commands, strict=True)]
        logs = [run.folder.server_log(launch, rank.number) for rank in places]
        with running_ranks(placed, logs, run.machine_lock) as ranks:
            try:
                started = time.monotonic()
                with step(f"Starting SGLang for arm {arm}", ranks.progress):
                    info = _await_ready(
                        api, ranks, placement.served_name, settings.startup_timeout_s
                    )
                startup_s = time.monotonic() - started
                log.info("  ready after %s", format_duration(startup_s))
                run.set_server_info(launch, startup_s, info)
                patience_s = _SHARED_FOLDER_LAG_S if len(places) > 1 else 0
                for rank in places:
                    _read_plugin_reports(
                        report_folder(scratch, rank.number), rank.number, patience_s
                    )
                yield Server(launch, api, info)
            except ServerError as error:
                raise ServerError(_explain(error, api, ranks)) from error
            finally:
                log.info("Stopping the server")


def _place(run: RunRecord, site: Site, scratch: Path) -> tuple[Placement, list[Rank]]:
    assert run.weights is not None
    free = [_free_ports(node, 3) for node in site.nodes]
    ranks = []
    for number, host in enumerate(site.hosts):
        port = (number == 0 and run.recipe.server.port) or free[number][0]
        ranks.append(Rank(number, port, host.interface, host.address))
        open_folder(report_folder(scratch, number))
    placement = Placement(
        model_path=Path(run.weights.path),
        draft_path=Path(run.draft_weights.path) if run.draft_weights else None,
        served_name=f"k3repro-{secrets.token_hex(8)}",
        nccl_port=free[0][1],
        rendezvous=f"{ranks[0].address}:{free[0][2]}",
        scratch=scratch,
    )
    return placement, ranks


def _free_ports(node: Node, count: int) -> list[int]:
    if node.name is None:
        return ports.free_ports(count)
    printed = node.output([sys.executable, "-P", "-m", ports.__name__, str(count)])
    return [int(word) for word in printed.split()[-count:]]


def _await_ready(api: Api, ranks: Ranks, name: str, timeout_s: float) -> dict[str, Any]:
    deadline = time.monotonic() + timeout_s
    while not api.is_ready():
        if ranks.has_died(within_s=0.25):
            raise ServerError("it never became ready")
        if time.monotonic() > deadline:
            raise ServerError(
                f"the server was not ready after {format_duration(timeout_s)}; if it was still "
                f"loading, raise server.startup_timeout_s: {ranks.progress()}"
            )
    info = api.server_info()
    # SGLang opens its port only after the load, so another server may have taken it meanwhile.
    if info.get("served_model_name") != name:
        raise ServerError(
            f"the server at {api.url} is not the one that this run started; "
            "stop it, or change server.port"
        )
    return info


def _read_plugin_reports(folder: Path, rank: int, patience_s: float) -> None:
    # A shared file system may show another node's files a minute late.
    deadline = time.monotonic() + patience_s
    while len([*folder.glob("*.json")]) < _FEWEST_PLUGIN_REPORTS and time.monotonic() < deadline:
        time.sleep(0.2)
    reports = [json.loads(path.read_bytes()) for path in folder.glob("*.json")]
    if len(reports) < _FEWEST_PLUGIN_REPORTS:
        raise ServerError(
            f"the k3repro plugin loaded in {len(reports)} of SGLang's processes on rank {rank}, "
            'not in all; look for "plugin" in the log, and unset SGLANG_PLUGINS if it is set'
        )
    for name in {name for report in reports for name in report["variables"]}:
        if problem := simulation_problem(name):
            raise ServerError(f"the server runs with {name}: {problem}")


def _explain(error: ServerError, api: Api, ranks: Ranks) -> str:
    if not ranks.has_died() and not _answers(api):
        ranks.has_died(within_s=min(DYING_S, api.timeout_s))
    cause = ranks.cause()
    message = f"{cause}\n  Seen as: {error}" if cause else str(error)
    return message + "".join(f"\n  Server log: {path}" for path in ranks.log_paths)


def _answers(api: Api) -> bool:
    try:
        api.server_info(timeout_s=2)
    except ServerError:
        return False
    return True
