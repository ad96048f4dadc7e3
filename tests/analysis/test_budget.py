from collections import Counter

import pytest

from k3repro.analysis.budget import Budget
from k3repro.analysis.forecast import Forecast, expected_speeds, output_tok_s, request_s
from k3repro.core.cell_records import SkippedCell
from k3repro.core.check_records import CheckRecord
from k3repro.core.errors import BadInput
from k3repro.core.reasons import CheckSkip
from k3repro.core.records import LaunchRecord
from k3repro.core.spec_base import duration_s
from k3repro.tasks.plan.plan import make_plan
from k3repro.tasks.run.journal import Run
from k3repro.tasks.run.order import read_order
from k3repro.warehouse.folder import RunFolder
from tests.doubles import records, simulated


def wafer(budget=None, name="wafer-mi355x"):
    return read_order(name, [], budget=budget).recipe


def rent(recipe, slowdown):
    """The run that a node gives which is this much slower than expected, and its hours."""
    now = [0.0]
    budget, run = Budget(lambda: now[0]), simulated.empty_run(recipe)
    for arm, load_s in zip(recipe.arm_order, Forecast(recipe).loads_s(2), strict=True):
        assert budget.why_not_launch(run, arm) is None
        late_s = slowdown * Forecast(recipe).late_checks_s(arm)
        now[0] += load_s + slowdown * Forecast(recipe).checks_s(arm) - late_s
        while pending := run.pending_cells(arm):
            key, speeds = pending[0], expected_speeds(recipe, arm)
            workload = recipe.workloads[key.workload]
            each_s = slowdown * request_s(speeds, key.concurrency, *workload.mean_lengths)
            seconds = each_s * workload.requests_in(key)
            reason = budget.why_not_measure(run, key)
            if not reason and seconds > (limit_s := budget.for_measuring_s(run, arm)):
                reason, now[0] = "cut short", now[0] + limit_s
            if reason:
                skipped = (*run.skipped_cells, SkippedCell(key=key, reason=reason))
                run = run.model_copy(update={"skipped_cells": skipped})
                continue
            now[0] += seconds
            speed = output_tok_s(speeds, key.concurrency)
            cell = simulated.cell(key, duration_s=seconds, output_tok_s=speed)
            run = simulated.with_cell(run, cell)
        now[0] += late_s
    return run, now[0] / 3600


def test_the_default_recipe_plans_a_range_of_hours_with_a_warm_second_load():
    timing = make_plan(wafer()).timing
    assert [phase.seconds for phase in timing.phases if phase.what == "load"] == [1800, 240]
    least, most = timing.hours_range
    assert 2.5 < least < timing.hours < 3.3 < most < 6.5
    assert timing.cost_range == pytest.approx((least * 20, most * 20))
    assert [60 < phase.seconds < 600 for phase in timing.phases if phase.what == "checks"] == [
        True
    ] * 2
    assert sum(phase.seconds for phase in timing.phases) == pytest.approx(timing.hours * 3600)
    assert timing.cost == pytest.approx(timing.hours * 8 * 2.5)


def test_the_cost_counts_every_node_at_the_user_s_price():
    timing = make_plan(wafer(name="wafer-b200"), ["b200=3EUR"]).timing
    assert (timing.cost, timing.price.currency) == (pytest.approx(timing.hours * 16 * 3), "EUR")
    with pytest.raises(BadInput, match="write it as MI355X=2"):
        make_plan(wafer(), ["MI355X=cheap"])


def test_a_tight_budget_leaves_out_all_but_the_headline_first():
    whole = make_plan(wafer()).timing.hours
    timing = make_plan(wafer(f"{whole - 1.1:.2f}h")).timing
    assert timing.hours <= whole - 1.095
    assert {key.repeat for key in timing.left_out} >= {0, 4}
    for key in (key for key in timing.left_out if key.repeat <= 3):
        assert key.workload == "sampled" or key.concurrency not in (1, 24, 64)


def test_a_budget_that_cannot_hold_the_headline_is_refused_with_what_would():
    with pytest.raises(BadInput, match=r"1h is too short.*Raise it to (\d+m)") as refusal:
        wafer("1h")
    enough = str(refusal.value).partition("Raise it to ")[2].partition(",")[0]
    left_out = make_plan(wafer(enough)).timing.left_out
    repeats = {k.concurrency for k in left_out if 1 <= k.repeat <= 3 and k.workload != "sampled"}
    assert repeats == {2, 4, 8, 16}


def test_a_node_that_is_slower_than_expected_still_gives_every_arm_its_headline():
    run, hours = rent(wafer("3h"), slowdown=1.7)
    assert 2.7 < hours < 3
    repeats = Counter(
        (c.key.arm, c.key.workload, c.key.concurrency) for c in run.cells if c.key.repeat
    )
    for arm in ("tuned", "baseline"):
        for family in ("sweep", "sweep-text"):
            assert min(repeats[arm, family, level] for level in (1, 24, 64)) >= 2
    assert {cell.reason for cell in run.skipped_cells} == {"the budget of 3h had no room"}


def test_no_arm_is_loaded_that_could_not_be_used():
    now, run = [0], simulated.empty_run(wafer("4h"))
    budget = Budget(lambda: now[0])
    now[0] = 3.6 * 3600
    assert budget.why_not_launch(run, "baseline") == "the budget of 4h had no room"


def test_a_server_that_has_been_up_is_launched_again_in_minutes():
    launch = LaunchRecord(number=1, arm="tuned", started_at=records.NOW, command=[], env={})
    launches = (launch.model_copy(update={"startup_s": 1700.0}),)
    now, run = [0], simulated.empty_run(wafer("4h")).model_copy(update={"launches": launches})
    budget = Budget(lambda: now[0])
    now[0] = 3.6 * 3600
    assert budget.why_not_launch(run, "tuned") is None


def test_a_cell_that_the_forecast_did_not_foresee_still_gets_its_time():
    run = simulated.empty_run(wafer("4h"))
    key = run.pending_cells("tuned")[0].model_copy(update={"concurrency": 48, "repeat": 1})
    assert key not in [job.key for job in Forecast(run.recipe, run).jobs("tuned")]
    assert Budget().why_not_measure(run, key) is None


def test_checks_under_load_count_twice_where_heavier_levels_follow_the_headline():
    off = ["checks.accuracy=null", "checks.retrieval=null"]
    named = [f"workloads.{name}.headline=[80]" for name in ("sweep", "sweep-text")]
    twice, once = (Forecast(read_order("wafer-mi355x", s).recipe) for s in (off, off + named))
    assert twice.late_checks_s("tuned") == pytest.approx(2 * once.late_checks_s("tuned"))


def test_retrieval_keeps_its_time_once_the_questions_are_answered():
    run = simulated.empty_run(wafer("4h"))

    def late_s(*made):
        checks = [CheckRecord(arm="tuned", launch=1, name=name, outcome="passed") for name in made]
        return Forecast(run.recipe, run.model_copy(update={"checks": checks})).late_checks_s(
            "tuned"
        )

    assert late_s() > late_s("accuracy") > late_s("accuracy", "retrieval")


def test_a_budget_needs_a_unit():
    texts = ("5h", "5 H", "1.5 hours", "1h30m", "90 min", "45s", "5", "5x", "0h", "-1h", "5ms", "")
    assert [duration_s(text) for text in texts] == [18000, 18000, 5400, 5400, 5400, 45] + [None] * 6
    with pytest.raises(BadInput, match='the budget "5" is no time'):
        wafer("5")
    with pytest.raises(BadInput, match="budget: write it with a unit"):
        read_order("cpu-smoke", ["budget=5"])


def test_arrivals_take_their_own_time_however_slow_the_server_has_been():
    poisson = "{input_tokens: 8, output_tokens: 2, rate: 0.05, min_requests: 100}"
    run = simulated.empty_run(simulated.workload_recipe("{repeats: 1}", f"workloads.p={poisson}"))
    run = simulated.with_cell(run, simulated.cell(run.pending_cells("baseline")[0], duration_s=8))
    (job,) = Forecast(run.recipe, run).jobs("baseline")
    assert 2000 < job.seconds < 2030


def test_a_run_whose_scorer_has_no_time_can_still_be_resumed(home):
    waiting = records.check("skipped", arm="tuned").skipped(CheckSkip.UNSCORED, None)
    record = simulated.empty_run(wafer("4h")).model_copy(update={"checks": (waiting,)})
    run, now = Run(RunFolder(home), record, 0), [0]
    run.budget = Budget(lambda: now[0])
    now[0] = 3.9 * 3600
    assert list(run.arms_to_launch()) == []
    assert "which scores the others: the budget of 4h had no room" in run.record.error
    assert run.record.pending_arms == ["baseline"]
