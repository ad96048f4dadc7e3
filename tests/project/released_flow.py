"""The flow of a6e00db, by the names that it had, as a program that copied it would hold it."""

from contextlib import ExitStack

from prefect import flow

from k3repro.core.records import RunRecord
from k3repro.flows.outcome import progress_in_prefect, require_valid
from k3repro.tasks.accuracy.steps import check_accuracy, prepare_questions
from k3repro.tasks.benchmark.steps import benchmark
from k3repro.tasks.check.steps import check, check_under_load, prepare_probes, prepare_reference
from k3repro.tasks.doctor.steps import doctor, resolve_flags
from k3repro.tasks.fixes.steps import probe_fixes, verify_fixes
from k3repro.tasks.gate.steps import gate
from k3repro.tasks.provision.steps import fetch_weights, lock, provision
from k3repro.tasks.serve.steps import launch
from k3repro.tasks.store.opening import open_run
from k3repro.tasks.store.order import read_order
from k3repro.tasks.store.steps import report, store
from k3repro.tasks.telemetry.sampler import sampling
from k3repro.tasks.traffic.steps import prepare_traffic


@flow(name="reproduce", persist_result=False)
def reproduce(
    recipe: str | None = None,
    overrides: list[str] | None = None,
    resume: str | None = None,
    budget: str | None = None,
) -> RunRecord:
    order = read_order(recipe, overrides or (), resume, budget)
    with progress_in_prefect(), ExitStack() as until_run_ends:
        spec, site = doctor(order.recipe)
        run = until_run_ends.enter_context(open_run(lock(spec), site.machine, order.resume))
        engine = provision(run, site)
        probe_fixes(run, engine)
        resolve_flags(run, engine)
        material = prepare_traffic(run, engine)
        probes = prepare_probes(run, engine)
        questions = prepare_questions(run, engine)
        weights = fetch_weights(run)
        run.identify()
        reference = prepare_reference(run, engine, weights)
        sampler = until_run_ends.enter_context(sampling(site, spec.hardware.vendor))
        for arm in run.arms_to_launch():
            with run.surviving_failure_of(arm), ExitStack() as until_arm_ends:
                server = launch(run, arm, engine, site, until_arm_ends)
                verify_fixes(run, server, weights)
                check(run, server, reference, probes)
                benchmark(run, server, weights, material, sampler)
                check_under_load(run, server, reference, probes, material)
                check_accuracy(run, server, questions)
        record = gate(run)
        store(run, record)
        report(run, record)
    return require_valid(record)
