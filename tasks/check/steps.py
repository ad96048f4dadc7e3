"""Prefect tasks for the checks."""

from collections.abc import Sequence

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.core.check_specs import SELF_REFERENCE
from k3repro.core.records import WeightsRecord
from k3repro.core.reference import Reference
from k3repro.runtimes.engine import Engine
from k3repro.tasks.check.arm import ArmChecks
from k3repro.tasks.check.probes import ProbePrompt, probe_prompts
from k3repro.tasks.check.reference import (
    computed_reference,
    fetch_reference,
    kept_reference,
    reference_from_file,
)
from k3repro.tasks.check.suite import not_asked_for
from k3repro.tasks.retries import download_task
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.endpoint import why_no_logit_checks
from k3repro.tasks.serve.server import Server
from k3repro.tasks.traffic.material import Material
from k3repro.tasks.traffic.tokenizer import tokenizer_for


@download_task
def prepare_probes(run: Run, engine: Engine | None) -> list[ProbePrompt]:
    """A reference brings its own. Only a run that supplies its reference tokenises them."""
    logits = run.recipe.checks.logits
    if logits is None or logits.reference != SELF_REFERENCE:
        return []
    return probe_prompts(logits, tokenizer_for(run.recipe, engine))


@task(cache_policy=NO_CACHE)
def prepare_reference(run: Run, engine: Engine | None, weights: WeightsRecord) -> Reference | None:
    """Before any launch, so that it fails early and never competes with a timed cell."""
    logits, model = run.recipe.checks.logits, run.recipe.model
    if logits is None or logits.reference == SELF_REFERENCE:
        return None
    # The file may have changed since, and a resumed run must hold all of its arms to one.
    if any(c.reference_id for c in run.record.checks) and (kept := kept_reference(run.folder)):
        return kept
    if logits.reference_file:
        reference = reference_from_file(fetch_reference(logits), model, weights)
    else:
        assert engine is not None
        trusted = run.recipe.trusts_remote_code
        reference = computed_reference(logits, model, weights, engine, engine.built, trusted)
    run.keep_reference(reference)
    return reference


@task(cache_policy=NO_CACHE, task_run_name="check {server.launch.arm}")
def check(
    run: Run, server: Server, reference: Reference | None, probes: Sequence[ProbePrompt] = ()
) -> None:
    """The last arm also scores what the others have kept."""
    if logits := run.recipe.checks.logits:
        ArmChecks(run, server, logits, reference, probes).idle()
        return
    for skipped in not_asked_for(server.launch, why_no_logit_checks(run.recipe)):
        run.add_check(skipped)


@task(cache_policy=NO_CACHE, task_run_name="check {server.launch.arm} under load")
def check_under_load(
    run: Run,
    server: Server,
    reference: Reference | None,
    probes: Sequence[ProbePrompt],
    material: Material,
) -> None:
    if logits := run.recipe.checks.logits:
        ArmChecks(run, server, logits, reference, probes).under_load(material)
