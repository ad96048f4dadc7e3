"""Prefect tasks for the doctor: before anything is fetched, and once the engine is there."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.core.specs import Recipe
from k3repro.tasks.doctor.findings import as_error
from k3repro.tasks.doctor.flags import flag_findings
from k3repro.tasks.doctor.preflight import preflight
from k3repro.tasks.provision.engine import Engine
from k3repro.tasks.provision.steps import download_task
from k3repro.tasks.serve.site import Site
from k3repro.tasks.store.run import Run


@task(cache_policy=NO_CACHE)
def doctor(recipe: Recipe) -> tuple[Recipe, Site]:
    return preflight(recipe)


@download_task
def resolve_flags(run: Run, engine: Engine | None) -> None:
    if engine is None or run.record.engine is None or run.recipe.server.endpoint:
        return
    if error := as_error(
        flag_findings(run.record.served_recipe, engine, run.record.engine, run.record.machine)
    ):
        raise error
