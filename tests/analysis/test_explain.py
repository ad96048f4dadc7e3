from functools import cache

import pytest

from k3repro.analysis.compare import compare
from k3repro.analysis.explain.difference import difference
from k3repro.analysis.explain.explanation import explain, load_table, sentences
from k3repro.analysis.explain.limits import model_work
from k3repro.analysis.report.contents import compose
from k3repro.analysis.report.markdown import as_markdown
from k3repro.analysis.report.subject import Subject
from k3repro.analysis.verdicts.publications import shipped_publications
from k3repro.core.cell_records import PowerMetrics, ServerMetrics
from k3repro.environments.loading.loader import load_model
from k3repro.environments.loading.price_lists import load_prices
from tests.analysis.test_degradation import degraded
from tests.doubles.k3_runs import k3_run

WAFER = shipped_publications()
SPEEDS = ("output_tok_s", "steady_output_tok_s", "stream_tok_s")


def planted(run, where=lambda key: True, speed=1.0, **parts):
    """Each of `parts` names the fields to change in that part of a cell."""

    def changed(cell):
        slower = {name: own * speed for name in SPEEDS if (own := getattr(cell.metrics, name))}
        slower["duration_s"] = cell.metrics.duration_s / speed
        changes = parts | {"metrics": slower | parts.get("metrics", {})}
        update = {name: getattr(cell, name).model_copy(update=new) for name, new in changes.items()}
        return cell.model_copy(update=update)

    cells = tuple(changed(cell) if where(cell.key) else cell for cell in run.cells)
    return run.model_copy(update={"cells": cells})


@cache
def healthy(system="mi355x", seed=0):
    run = k3_run(system, seed=seed, noise=0.02)

    def observed(cell):
        streams = cell.key.concurrency
        server = ServerMetrics(running_max=streams, queued_mean=0.2, cache_use_max=streams / 200)
        power = PowerMetrics(gpu_clock_mhz=2300 - 2 * streams, gpu_temperature_c=70)
        workload = run.recipe.workloads[cell.key.workload]
        tokens = workload.requests_in(cell.key) * workload.input_tokens
        metrics = cell.metrics.model_copy(update={"input_tokens_total": tokens})
        return cell.model_copy(update={"server": server, "power": power, "metrics": metrics})

    return run.model_copy(update={"cells": tuple(map(observed, run.cells))})


def tuned_text(key):
    return (key.arm, key.workload) == ("tuned", "sweep-text")


def at_load(key):
    return key.arm == "tuned" and key.concurrency >= 48


def kinds(run, **options):
    return [cause.kind for cause in explain(run, WAFER, **options).causes]


def test_k3s_config_gives_its_published_work():
    work = model_work(load_model("kimi-k3").config)

    assert work.active_parameters == pytest.approx(104e9, rel=0.03)
    assert work.step_bytes == pytest.approx(137.8e9, rel=0.05)


@pytest.mark.parametrize(
    ("system", "seed"), [("mi355x", 0), ("mi355x", 1), ("b300", 0), ("b200", 0)]
)
def test_a_healthy_run_has_no_cause(system, seed):
    found = explain(healthy(system, seed), WAFER)

    assert sentences(found) == ["Nothing that it recorded shows a cause of lost speed."]
    assert all(0 < one.value < one.limit for one in found.loads)


FAULTS = {
    "acceptance": lambda run: planted(run, tuned_text, 0.5, metrics={"accept_length": 1.3}),
    "step-time": lambda run: planted(run, lambda key: True, 0.6),
    "capped-batch": lambda run: planted(
        run, at_load, 0.6, server={"running_max": 24, "queued_mean": 30}
    ),
    "full-cache": lambda run: planted(
        run, at_load, 0.6, server={"running_max": 24, "queued_mean": 30, "cache_use_max": 0.99}
    ),
    "throttled": lambda run: planted(run, speed=0.55, power={"gpu_clock_mhz": 1250}),
    "fallback": lambda run: degraded(planted(run, tuned_text, 0.5), "tuned", launch=1),
    "above-limit": lambda run: planted(run, tuned_text, 20),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_planted_cause_is_named_first(kind):
    assert kinds(FAULTS[kind](healthy()))[0] == kind


def test_low_acceptance_says_what_the_claim_would_need():
    found = explain(FAULTS["acceptance"](healthy()), WAFER)

    (cause,) = found.causes
    (load,) = (one for one in found.loads if one.accept_length == 1.3 and one.load == "c=1")
    assert load.needed_accept_length == pytest.approx(2.6, rel=0.05)
    assert f"118 tok/s need an accept length of {load.needed_accept_length:.2f}" in cause.says
    assert cause.share == pytest.approx(0.5, abs=0.03)
    assert "claim needs" in load_table(found).columns


def test_a_clock_that_falls_only_under_load_is_throttling():
    run = planted(healthy(), at_load, 0.7, power={"gpu_clock_mhz": 1600})

    assert kinds(run)[0] == "throttled"


def test_one_slow_gpu_is_named():
    run = planted(healthy(), speed=0.7, power={"gpu_clock_mhz": 1600})
    clocks = {(0, gpu): 1600 if gpu == 5 else 2300 for gpu in range(8)}

    first = explain(run, WAFER, lambda cell: clocks).causes[0]

    assert first.kind == "slow-gpu" and first.says.startswith("GPU 5 of node 0 ran at 1,600 MHz")


def test_the_larger_of_two_causes_comes_first():
    hot = planted(healthy(), at_load, 0.8, power={"gpu_clock_mhz": 1850})

    assert kinds(FAULTS["capped-batch"](hot))[:2] == ["capped-batch", "throttled"]


def test_long_prompts_are_blamed_on_prefill():
    long = {"input_tokens_total": 10**6, "duration_s": 100}

    assert kinds(planted(healthy(), at_load, 0.3, metrics=long))[0] == "prefill"


def test_a_slow_draft_is_not_blamed_on_the_accept_length():
    assert kinds(planted(healthy(), tuned_text, 0.5))[0] == "step-time"


def test_an_accept_length_that_falls_at_load_is_named():
    run = planted(healthy(), at_load, 0.5, metrics={"accept_length": 1.2})

    assert kinds(run)[0] == "acceptance"


def test_a_miss_without_a_cause_is_still_stated():
    found = explain(planted(healthy(), at_load, 0.5), WAFER)

    assert {cause.kind for cause in found.causes} == {"unexplained"}
    assert "below the claimed 952 tok/s" in found.causes[0].says


def test_a_slow_prefill_is_stated():
    def slow(key):
        return (key.arm, key.workload) == ("baseline", "prefill")

    (cause,) = explain(planted(healthy(), slow, metrics={"prefill_tok_s": 1200}), WAFER).causes

    assert "64% below the claimed 3,373 tok/s" in cause.says


def test_a_cool_gpu_that_slows_its_clock_in_prefill_is_sound():
    run = planted(healthy(), lambda key: key.workload == "prefill", power={"gpu_clock_mhz": 1900})

    assert kinds(run) == []


def test_two_runs_differ_by_what_only_one_suffers():
    a, b = healthy(), FAULTS["acceptance"](healthy(seed=1))

    lines = difference(compare(a, b, "tuned", "tuned"), explain(a, WAFER), explain(b, WAFER))

    assert "B's tuned is slower" in lines[0]
    assert lines[1].startswith("Only in B, at tuned/sweep-text c=1: the accept length is 1.30")
    assert "a step gives 2.60 -> 1.30 tokens" in lines[2]


def test_a_report_has_the_causes():
    report = as_markdown(
        compose(Subject([FAULTS["full-cache"](healthy())], WAFER, load_prices([])))
    )

    assert "the cache was full" in report
