"""The `reproduce` flow: one recipe, from provisioning to a stored run."""

from contextlib import ExitStack

from prefect import flow

from k3repro.core.records import RunRecord
from k3repro.flows.support.run_state import progress_in_prefect, require_valid
from k3repro.machines.telemetry.sampler import sampling
from k3repro.tasks.accuracy.steps import check_accuracy, prepare_questions
from k3repro.tasks.benchmark.steps import benchmark, benchmark_headline
from k3repro.tasks.check.steps import check, check_under_load, prepare_probes, prepare_reference
from k3repro.tasks.doctor.steps import doctor, resolve_flags
from k3repro.tasks.fixes.steps import probe_fixes, verify_fixes
from k3repro.tasks.gate.steps import gate
from k3repro.tasks.profile.steps import profile
from k3repro.tasks.provision.steps import fetch_models, lock, provision
from k3repro.tasks.run.opening import open_run
from k3repro.tasks.run.order import read_order
from k3repro.tasks.serve.steps import start_server, warm_nodes
from k3repro.tasks.shakedown.steps import start_shakedown
from k3repro.tasks.store.steps import report, store
from k3repro.tasks.traffic.steps import prepare_traffic


@flow(name="reproduce", persist_result=False)
def reproduce(
    recipe: str | None = None,
    overrides: list[str] | None = None,
    resume: str | None = None,
    budget: str | None = None,
    shakedown: bool = True,
) -> RunRecord:
    """Serve a model, check it, benchmark it, gate the data and store the run.

    Args:
        recipe: A shipped recipe's name, or the path of a YAML file. The default is cpu-k3-mini.
        overrides: KEY=VALUE settings, as `--set` takes them.
        resume: The id of a run that stopped early, to measure only what it lacks.
        budget: The most time that the run may take, such as 5h.
        shakedown: Whether to try each arm on dummy weights while the real ones download.
    """
    with progress_in_prefect(), ExitStack() as until_run_ends:
        order = read_order(recipe, overrides or (), resume, budget)
        spec, site = doctor(order.recipe)
        run = until_run_ends.enter_context(open_run(lock(spec), site.machine, order.resume))
        engine = provision(run, site)
        probe_fixes(run, engine)
        resolve_flags(run, engine)
        material = prepare_traffic(run, engine)
        probes = prepare_probes(run, engine)
        questions = prepare_questions(run, engine)
        with ExitStack() as until_fetched:
            alarm = start_shakedown(run, engine, site, material, until_fetched, shakedown)
            models = fetch_models(run, alarm)
        weights = models.target
        run.identify()
        run.drop(order.dropped)
        reference = prepare_reference(run, engine, weights)
        warm_nodes(weights, site)
        with sampling(site, spec.hardware.vendor) as sampler:
            for arm in run.arms_to_launch():
                with run.surviving_failure_of(arm), ExitStack() as until_arm_ends:
                    server = start_server(run, arm, engine, site, models, until_arm_ends)
                    verify_fixes(run, server, weights)
                    check(run, server, reference, probes)
                    benchmark_headline(run, server, weights, material, sampler)
                    check_under_load(run, server, reference, probes, material)
                    check_accuracy(run, server, questions)
                    benchmark(run, server, weights, material, sampler)  # What may crash it.
                    check_under_load(run, server, reference, probes, material)  # If heavier.
                    if spec.profile:
                        profile(run, server, material)
        record = gate(run)
        store(run, record)
        report(run, record)
    return require_valid(record)
