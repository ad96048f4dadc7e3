"""Prefect tasks for the checks."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.core.records import WeightsRecord
from k3repro.core.reference import Reference
from k3repro.tasks.check.logits import check_logits
from k3repro.tasks.check.reference import computed_reference, reference_from_file
from k3repro.tasks.provision.engine import Engine, inspect_engine
from k3repro.tasks.serve.server import Server
from k3repro.tasks.store.run import Run


@task(cache_policy=NO_CACHE)
def prepare_reference(run: Run, engine: Engine | None, weights: WeightsRecord) -> Reference | None:
    """Before any launch, so that it fails early and never competes with a timed cell."""
    logits, model = run.recipe.checks.logits, run.recipe.model
    if logits is None:
        return None
    if logits.reference_file:
        reference = reference_from_file(Path(logits.reference_file), model, weights)
    else:
        assert engine is not None
        built = inspect_engine(engine) if run.recipe.server.endpoint else run.record.engine
        assert built is not None
        reference = computed_reference(logits, model, weights, engine, built)
    run.keep_reference(reference)
    return reference


@task(cache_policy=NO_CACHE, task_run_name="check {server.launch.arm}")
def check(run: Run, server: Server, reference: Reference | None) -> None:
    for record in check_logits(server.api, server.launch, run.recipe.checks.logits, reference):
        run.add_check(record)
