"""The Prefect task that starts a server."""

from contextlib import ExitStack

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.core.records import WeightsRecord
from k3repro.tasks.provision.engine import Engine
from k3repro.tasks.serve.server import Server, running_server
from k3repro.tasks.store.run import Run


@task(cache_policy=NO_CACHE, task_run_name="launch {arm}")
def launch(run: Run, arm: str, engine: Engine, weights: WeightsRecord, until: ExitStack) -> Server:
    """Start an arm's server. It is stopped when `until` closes."""
    return until.enter_context(running_server(run, arm, engine, weights))
