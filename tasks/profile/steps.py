"""The Prefect task that profiles a server."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.tasks.profile.capture import capture_profiles
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.server import Server
from k3repro.tasks.traffic.material import Material


@task(cache_policy=NO_CACHE, task_run_name="profile {server.launch.arm}")
def profile(run: Run, server: Server, material: Material) -> None:
    if run.recipe.profile:
        capture_profiles(run, server, material, run.recipe.profile)
