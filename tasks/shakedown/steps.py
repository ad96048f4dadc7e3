"""The Prefect task that starts a run's shakedown."""

from collections.abc import Callable
from contextlib import ExitStack

from k3repro.machines.site import Site
from k3repro.runtimes.engine import Engine
from k3repro.tasks.retries import download_task
from k3repro.tasks.run.journal import Run
from k3repro.tasks.shakedown.beside_download import BesideDownload
from k3repro.tasks.shakedown.launches import Shakedown, with_failed_fixes
from k3repro.tasks.traffic.material import Material
from k3repro.weights.model_files import is_here


@download_task
def start_shakedown(
    run: Run, engine: Engine | None, site: Site, material: Material, until: ExitStack, wanted: bool
) -> Callable[[], None] | None:
    """Use the GPUs while weights download, until `until` closes.

    Returns a check that raises once the shakedown has shown that the run would fail.
    """
    if not wanted or engine is None or run.recipe.server.endpoint:
        return None
    if all(map(is_here, run.recipe.models)):
        return None
    beside = BesideDownload(Shakedown(run, engine, site, material))
    until.callback(_drop_failed_fixes, run, beside)  # Once its thread has ended.
    until.enter_context(beside.running())
    return beside.require_no_failure


def _drop_failed_fixes(run: Run, beside: BesideDownload) -> None:
    for outcome in beside.outcomes:
        if outcome.passes_without:
            run.set_probes(with_failed_fixes(run.record.probes, outcome))
