"""Prefect tasks for the fixes: before the weights, and once a server is up."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.analysis.notes import consequence
from k3repro.core.errors import InfrastructureError
from k3repro.core.progress import log
from k3repro.core.records import WeightsRecord
from k3repro.engines.registry import engine_kind
from k3repro.runtimes.engine import Engine
from k3repro.tasks.fixes import probing
from k3repro.tasks.retries import download_task
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.server import Server


@download_task
def probe_fixes(run: Run, engine: Engine | None) -> None:
    if engine is None or run.recipe.server.endpoint:
        return
    probes = []
    # An arm that was measured without a fix goes on without it, whatever its probe says now.
    measured = {cell.key.arm for cell in run.record.cells}
    left_out = {
        (probe.arm, probe.name): probe
        for probe in run.record.probes
        if probe.verdict == "failed" and probe.arm in measured
    }
    for found in probing.probe_fixes(run.recipe, engine):
        probe = left_out.get((found.arm, found.name), found)
        say = log.warning if probe.verdict == "failed" else log.info
        say("  %s", consequence(run.recipe, probe))
        probes.append(probe)
    run.set_probes(probes)
    stopped = [run.record.why_arm_cannot_run(arm) for arm in run.recipe.arms]
    if all(stopped):
        raise InfrastructureError(f"no arm can run: {stopped[0]}")


@task(cache_policy=NO_CACHE, task_run_name="verify fixes {server.launch.arm}")
def verify_fixes(run: Run, server: Server, weights: WeightsRecord) -> None:
    """Make the fixed code run, so that a crash comes before the benchmark and not after it."""
    arm = server.launch.arm
    # An endpoint has no reports. It is the user's own server, and not ours to crash.
    if server.reports and (fixes := engine_kind(run.recipe.environment).fixes):
        if run.recipe.speculates(arm):
            fixes.reach(server.api, weights.vocab_size)
        server.reports.await_calls()
        run.set_fixes(server.launch, server.reports.records())
    if run.recipe.arms[arm].expect_failure:
        run.add_expected_failure(arm, seen=None)
