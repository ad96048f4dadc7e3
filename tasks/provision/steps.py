"""Prefect tasks for provisioning. They retry, and only after a broken download."""

from collections.abc import Callable

from k3repro.core.specs import Recipe
from k3repro.core.threads import stopped_by
from k3repro.machines.site import Site
from k3repro.runtimes.engine import Engine
from k3repro.tasks.provision import models
from k3repro.tasks.provision.engine import provision_engine, require_locked, served_record
from k3repro.tasks.provision.locking import lock_recipe
from k3repro.tasks.retries import download_task
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.endpoint import endpoint_record
from k3repro.weights.generated import generate_models
from k3repro.weights.model_files import Models


@download_task
def lock(recipe: Recipe) -> Recipe:
    return lock_recipe(recipe)


@download_task
def provision(run: Run, site: Site) -> Engine | None:
    """With an endpoint, an engine is needed only to compute the reference."""
    recipe = run.recipe
    engine = provision_engine(recipe.environment, site.nodes) if recipe.needs_engine else None
    if engine is None or recipe.server.endpoint:
        run.set_engine(endpoint_record(recipe))
    else:
        run.set_engine(served_record(recipe, engine))
        require_locked(engine, engine.built)
    if engine is not None:
        generate_models(recipe, engine)
    return engine


@download_task
def fetch_models(run: Run, check: Callable[[], None] | None = None) -> Models:
    """An error from `check` ends the download, and what has arrived stays."""
    with stopped_by(check):
        found = models.fetch_models(run.recipe)
    # The files here say nothing of those that an endpoint has loaded.
    unknown = ("sha256", "revision", "size_bytes") if run.recipe.server.endpoint else ()
    run.set_weights(found.target.model_copy(update=dict.fromkeys(unknown)), found.draft)
    return found
