"""These steps left the models in the run's record, and read them back from there."""

from contextlib import AbstractContextManager, ExitStack

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.core.records import WeightsRecord
from k3repro.machines.site import Site
from k3repro.runtimes.engine import Engine
from k3repro.tasks.provision.steps import fetch_models
from k3repro.tasks.retries import download_task
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.endpoint import attached_server
from k3repro.tasks.serve.launch import launched_server
from k3repro.tasks.serve.server import Server
from k3repro.weights.model_files import Models


@download_task
def fetch_weights(run: Run) -> WeightsRecord:
    return fetch_models.fn(run).target


def running_server(
    run: Run, arm: str, engine: Engine, site: Site
) -> AbstractContextManager[Server]:
    assert run.record.weights is not None
    models = Models(run.record.weights, run.record.draft_weights)
    return launched_server(run, arm, engine, site, models)


@task(cache_policy=NO_CACHE, task_run_name="launch {arm}")
def launch(run: Run, arm: str, engine: Engine | None, site: Site, until: ExitStack) -> Server:
    if engine is None or run.recipe.server.endpoint:
        return attached_server(run, arm)
    return until.enter_context(running_server(run, arm, engine, site))
