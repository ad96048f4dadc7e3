"""The Prefect task that prepares what prompts are cut from."""

from k3repro.runtimes.engine import Engine
from k3repro.tasks.retries import download_task
from k3repro.tasks.run.journal import Run
from k3repro.tasks.traffic.material import Material
from k3repro.tasks.traffic.preparation import prepare_material


@download_task
def prepare_traffic(run: Run, engine: Engine | None) -> Material:
    """Before the weights are fetched, so that a bad corpus, template or length fails in seconds."""
    return prepare_material(run.recipe, engine)
