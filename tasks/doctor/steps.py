"""Prefect tasks for the doctor: before anything is fetched, and once the engine is there."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.analysis.host_settings import host_differences
from k3repro.core.progress import log
from k3repro.core.specs import Recipe
from k3repro.machines.site import Site
from k3repro.runtimes.engine import Engine
from k3repro.tasks.doctor.findings import require_no_problem
from k3repro.tasks.doctor.flags import flag_findings
from k3repro.tasks.doctor.limits import limit_findings
from k3repro.tasks.doctor.preflight import preflight
from k3repro.tasks.retries import download_task
from k3repro.tasks.run.journal import Run


@task(cache_policy=NO_CACHE)
def doctor(recipe: Recipe) -> tuple[Recipe, Site]:
    return preflight(recipe)


@download_task
def resolve_flags(run: Run, engine: Engine | None) -> None:
    if engine is None or run.recipe.server.endpoint:
        return
    recipe, built = run.record.served_recipe, engine.built
    findings = [
        *limit_findings(recipe, engine, built),
        *flag_findings(recipe, engine, built, run.record.machine),
    ]
    require_no_problem(findings)
    # A resumed run has not written yet, so its folder still shows the host that it began on.
    if run.record.cells and (changes := host_differences(run.folder.read(), run.record)):
        log.warning("Warning: the earlier cells had other host settings: %s", "; ".join(changes))
