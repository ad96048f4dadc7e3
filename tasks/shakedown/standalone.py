"""A shakedown with no run. Of the models, it fetches only the small files."""

from k3repro.analysis.notes import consequence
from k3repro.core.errors import BadInput
from k3repro.core.progress import log
from k3repro.core.specs import Recipe
from k3repro.machines.machine_lock import holding_machine
from k3repro.tasks.doctor.findings import Finding, require_no_problem
from k3repro.tasks.doctor.flags import flag_findings
from k3repro.tasks.doctor.limits import limit_findings
from k3repro.tasks.doctor.preflight import examine_machine
from k3repro.tasks.fixes.probing import probe_fixes
from k3repro.tasks.provision.engine import ready_engine
from k3repro.tasks.provision.locking import lock_recipe
from k3repro.tasks.run.journal import Run
from k3repro.tasks.run.opening import new_record
from k3repro.tasks.shakedown.launches import Shakedown, logs_folder
from k3repro.tasks.shakedown.outcome import ShakedownReport
from k3repro.tasks.traffic.preparation import prepare_material
from k3repro.warehouse.folder import RunFolder


def shake_down(recipe: Recipe) -> ShakedownReport:
    """Every arm is tried, whatever befalls the others."""
    if not recipe.is_launched:
        raise BadInput("a shakedown launches its own servers, and cannot try an endpoint")
    examined = examine_machine(recipe)
    require_no_problem([_unless_for_weights(finding) for finding in examined.findings])
    site = examined.site
    assert site is not None
    recipe = lock_recipe(recipe)
    record = new_record(recipe, site.machine)
    with holding_machine(f"the shakedown of {recipe.name}") as machine_lock:
        run = Run(RunFolder(logs_folder(record.run_id)), record, machine_lock)
        engine = ready_engine(recipe, site.nodes)
        run.set_probes(list(probe_fixes(recipe, engine)))
        for probe in run.record.probes:
            log.info("  %s", consequence(recipe, probe))
        served = run.record.served_recipe
        require_no_problem(
            [
                *limit_findings(served, engine, engine.built),
                *flag_findings(served, engine, engine.built, site.machine),
            ]
        )
        shakedown = Shakedown(run, engine, site, prepare_material(recipe, engine))
        log.info("Trying each arm on dummy weights. Logs: %s", shakedown.logs)
        arms = tuple(shakedown.outcomes())
    return ShakedownReport(recipe=recipe.name, logs=str(shakedown.logs), arms=arms)


def _unless_for_weights(finding: Finding) -> Finding:
    """The run will need room for the weights, and a shakedown does not."""
    is_for_weights = (finding.topic, finding.outcome) == ("disk for the cache", "problem")
    return finding.model_copy(update={"outcome": "warning"}) if is_for_weights else finding
