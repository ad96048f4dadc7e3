"""Prefect tasks for provisioning. Only these retry, and only after a broken download."""

from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from k3repro.core.errors import DownloadError
from k3repro.core.progress import log
from k3repro.core.records import WeightsRecord
from k3repro.tasks.benchmark.prompts import require_enough_tokens
from k3repro.tasks.provision import weights
from k3repro.tasks.provision.engine import Engine, inspect_engine, provision_engine, require_locked
from k3repro.tasks.provision.hub import is_commit
from k3repro.tasks.store.run import Run

RETRY_DELAYS_S = [2.0, 10.0]


def _download_broke(_task: object, _run: object, state: State[Any]) -> bool:
    error = state.result(raise_on_failure=False)
    if isinstance(error, DownloadError):
        log.warning("Trying again: %s", str(error).partition("\n")[0])
    return isinstance(error, DownloadError)


_download = task(
    cache_policy=NO_CACHE,
    retries=len(RETRY_DELAYS_S),
    retry_delay_seconds=RETRY_DELAYS_S,
    retry_condition_fn=_download_broke,
)


@_download
def provision(run: Run) -> Engine:
    engine = provision_engine(run.recipe.environment)
    record = inspect_engine(engine)
    run.set_engine(record)
    require_locked(engine, record)
    return engine


@_download
def fetch_weights(run: Run) -> WeightsRecord:
    model, earlier = run.recipe.model, run.record.weights
    if earlier and earlier.revision and not is_commit(model.revision):
        model = model.model_copy(update={"revision": earlier.revision})  # A branch may have moved.
    record = weights.fetch_weights(model)
    for workload in run.recipe.workloads.values():
        require_enough_tokens(workload.requests_at(max(workload.concurrency)), record.vocab_size)
    run.set_weights(record)
    return record
