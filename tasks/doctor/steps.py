"""The Prefect task for the preflight."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.core.records import MachineRecord
from k3repro.core.specs import Recipe
from k3repro.tasks.doctor.preflight import preflight


@task(cache_policy=NO_CACHE)
def doctor(recipe: Recipe) -> MachineRecord:
    return preflight(recipe)
