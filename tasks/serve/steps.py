"""The Prefect tasks that start a server."""

from contextlib import ExitStack

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.core.records import WeightsRecord
from k3repro.machines.page_cache import read_on_every_node
from k3repro.machines.site import Site
from k3repro.runtimes.engine import Engine
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.endpoint import attached_server, watched
from k3repro.tasks.serve.launch import launched_server
from k3repro.tasks.serve.server import Server
from k3repro.weights.model_files import Models


@task(cache_policy=NO_CACHE)
def warm_nodes(weights: WeightsRecord, site: Site) -> None:
    read_on_every_node(weights, site)


@task(cache_policy=NO_CACHE, name="launch", task_run_name="launch {arm}")
def start_server(
    run: Run, arm: str, engine: Engine | None, site: Site, models: Models, until: ExitStack
) -> Server:
    """Start an arm's server, which is stopped when `until` closes. An endpoint is left running."""
    if engine is None or run.recipe.server.endpoint:
        return until.enter_context(watched(attached_server(run, arm)))
    return until.enter_context(launched_server(run, arm, engine, site, models))
