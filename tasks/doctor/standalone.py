"""All that the `doctor` command can say without fetching the engine or the weights."""

from collections.abc import Iterator

from k3repro.analysis.notes import consequence
from k3repro.core.errors import K3ReproError
from k3repro.core.records import without_failed_fixes
from k3repro.core.specs import Recipe
from k3repro.environments.loading.pins import loose_image
from k3repro.runtimes.engine import Engine
from k3repro.tasks.doctor.findings import Finding, examine, problem
from k3repro.tasks.doctor.flags import flag_findings
from k3repro.tasks.doctor.limits import limit_findings
from k3repro.tasks.doctor.preflight import Checkup, examine_machine
from k3repro.tasks.fixes.probing import probe_fixes
from k3repro.tasks.provision.engine import describe_engine, require_locked
from k3repro.tasks.traffic.preparation import prepare_material
from k3repro.weights.generated import generate_models


def all_findings(recipe: Recipe) -> list[Finding]:
    examination = examine_machine(recipe)
    findings = examination.findings
    if not recipe.server.endpoint:
        try:
            findings += _engine_findings(examination)
        except K3ReproError as error:
            findings.append(problem("engine", error))
    return findings


def _engine_findings(examination: Checkup) -> Iterator[Finding]:
    recipe, site = examination.recipe, examination.site
    if site is None or any(finding.outcome == "problem" for finding in examination.findings):
        yield Finding(topic="flags", outcome="skipped", detail="until the problems are mended")
        return
    engine = describe_engine(recipe.environment, site.nodes)
    if loose_image(recipe) or not engine.is_installed:
        detail = "they need the engine; `k3repro prepare` fetches it"
        yield Finding(topic="flags", outcome="skipped", detail=detail)
        return
    require_locked(engine, engine.built)
    generate_models(recipe, engine)
    if recipe.uses_text:
        yield examine("text prompts", lambda: _text(recipe, engine))
    probes = list(probe_fixes(recipe, engine))
    for probe in probes:
        optional = recipe.arms[probe.arm].can_run_without(probe.name)
        yield Finding(
            topic=f"fix {probe.name} for arm {probe.arm}",
            outcome="ok" if probe.verdict != "failed" else "warning" if optional else "problem",
            detail=consequence(recipe, probe),
        )
    served = without_failed_fixes(recipe, probes)
    yield from limit_findings(served, engine, engine.built)
    yield from flag_findings(served, engine, engine.built, site.machine)


def _text(recipe: Recipe, engine: Engine) -> str:
    text = prepare_material(recipe, engine).text
    assert text is not None
    framing = len(text.template.head) + len(text.template.tail)
    return f"{sum(map(len, text.passages)):,} tokens of text; the chat template adds {framing}"
