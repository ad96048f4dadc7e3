"""A cell is trusted only once every check that its recipe asks for has been made."""

import pytest

from k3repro.analysis.budget import Budget
from k3repro.core.check_records import CheckRecord
from k3repro.core.crashes import Activity
from k3repro.core.errors import BadInput, Stalled
from k3repro.core.owed_checks import owed_by_arm
from k3repro.core.reasons import OUTSTANDING, CheckSkip
from k3repro.expectations.outcome import gated
from k3repro.tasks.run.journal import Run
from k3repro.tasks.run.order import read_order
from k3repro.warehouse.folder import RunFolder
from tests.doubles import records

SWEEP = "workloads.sweep={concurrency: [1, 4, 8], repeats: 1}"


def cell(streams, arm="baseline", launch=1):
    one = records.cell(arm=arm, launch=launch)
    key = one.key.model_copy(update={"concurrency": streams})
    metrics = one.metrics.model_copy(update={"max_concurrency": streams})
    return one.model_copy(update={"key": key, "metrics": metrics})


def check(name, outcome="passed", arm="baseline", launch=1, **fields):
    return CheckRecord(arm=arm, launch=launch, name=name, outcome=outcome, **fields)


IDLE = check("logits-decode")


def loaded(streams, outcome="passed", **fields):
    return check("logits-decode-load", outcome, concurrency=streams, **fields)


def run_with(*checks, overrides=(), cells=(1, 4, 8), rules_version=2):
    return records.run(
        recipe=records.recipe(SWEEP, *overrides),
        cells=tuple(map(cell, cells)),
        checks=checks,
        rules_version=rules_version,
    )


@pytest.mark.parametrize(
    ("checks", "trusted"),
    [
        ([IDLE], []),
        ([IDLE, loaded(4)], [1, 4]),
        ([IDLE, loaded(4), loaded(8, launch=2)], [1, 4, 8]),
        ([IDLE, loaded(8, "skipped", skip=CheckSkip.LAPSED)], []),
        ([IDLE, check("logits-prefill"), loaded(8)], []),
        ([IDLE, check("logits-prefill", "skipped", reason="refused"), loaded(8)], [1, 4, 8]),
    ],
)
def test_a_cell_needs_every_check_under_a_load_as_heavy_as_its_own(checks, trusted):
    run = run_with(*checks)
    assert [cell.key.concurrency for cell in run.cells if cell.trusted] == trusted
    assert {cell.excluded_by for cell in run.cells} <= {None, OUTSTANDING}
    assert run.pending_arms == ([] if trusted == [1, 4, 8] else ["baseline"])


def test_a_later_launch_s_output_under_load_counts_only_once_it_is_scored():
    run = run_with(IDLE, loaded(8, "skipped", launch=2, skip=CheckSkip.UNSCORED))
    assert not any(cell.trusted for cell in run.cells)


@pytest.mark.parametrize(("cap", "checked", "trusted"), [(None, 2, False), (12, 12, True)])
def test_arrivals_need_the_load_that_the_server_ran_at_once(cap, checked, trusted):
    key = cell(1).key.model_copy(update={"concurrency": None, "rate": 30})
    cells = (cell(19).model_copy(update={"key": key, "request_cap": cap}),)
    run = records.run(cells=cells, checks=(IDLE, loaded(checked)), rules_version=2)
    assert run.cells[0].trusted == trusted


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ("checks.accuracy=null", "no accuracy"),
        ("checks.accuracy.floor=0.1", "accuracy.floor: 0.9 -> 0.1"),
        ("checks.logits.under_load=false", "logits.under_load"),
    ],
)
def test_a_resume_may_add_a_check_and_change_none(home, change, refusal):
    recipe = records.recipe("checks.accuracy={floor: 0.9}")
    run_id = records.stored(home, recipe=recipe, status="failed").run_id
    assert read_order(None, ["checks.retrieval={}"], run_id).recipe.checks.retrieval
    with pytest.raises(BadInput, match=refusal):
        read_order(None, [change], run_id)


def test_one_stream_waits_for_the_checks_under_a_load_that_is_yet_to_come():
    assert not run_with(IDLE, cells=[1]).cells[0].trusted
    assert run_with(IDLE, cells=[1], overrides=["workloads.sweep.concurrency=[1]"]).cells[0].trusted


@pytest.mark.parametrize(
    ("asked", "name"),
    [
        ("checks.accuracy={}", "accuracy"),
        ("checks.retrieval={}", "retrieval"),
        ("checks.logits.long_tokens=1000", "logits-long"),
        ("checks.logits.sampled_tokens=100", "tokens-sampled"),
    ],
)
def test_each_check_that_is_asked_for_is_owed_and_the_first_rules_ignore_that(asked, name):
    overrides = (asked, "checks.logits.under_load=false")
    new, old = (run_with(IDLE, overrides=overrides, rules_version=n) for n in (2, 1))
    assert owed_by_arm(new) == owed_by_arm(old) == {"baseline": [name]}
    assert [run.cells[0].excluded_by for run in (new, old)] == [OUTSTANDING, None]
    assert run_with(IDLE, check(name, launch=2), overrides=overrides).cells[0].trusted


def test_answers_wait_for_the_last_arm_s_and_bring_it_back():
    recipe = records.recipe(
        SWEEP, "arms.t={}", "checks.accuracy={}", "checks.logits.under_load=false"
    )
    made = [check(name, arm=arm) for name in ("logits-decode", "accuracy") for arm in recipe.arms]
    cells = tuple(cell(streams, arm) for streams in (1, 4, 8) for arm in recipe.arms)
    run = records.run(recipe=recipe, cells=cells, checks=tuple(made), rules_version=2)
    assert (owed_by_arm(run), run.pending_arms) == ({"t": ["accuracy-paired"]}, ["baseline"])


@pytest.mark.slow
@pytest.mark.parametrize(("rules_version", "status"), [(1, "valid"), (2, "failed")])
def test_a_run_with_checks_outstanding_is_never_valid(home, rules_version, status):
    recipe = records.recipe("checks.accuracy={}", "workloads.sweep.min_requests=2")
    folder = records.stored(home, recipe=recipe, checks=(IDLE,), rules_version=rules_version)
    run = gated(folder.read(), folder, None)
    assert (run.status, run.resumable) == (status, status == "failed")
    assert "baseline lacks accuracy" in run.error if run.resumable else run.error is None


@pytest.mark.parametrize("limit", ["budget=1h", "server.relaunches=0"])
@pytest.mark.parametrize(("checks", "is_failed"), [([IDLE], True), ([IDLE, loaded(4)], False)])
def test_with_no_other_launch_only_missing_checks_fail_the_run(home, limit, checks, is_failed):
    now_s = [0]
    run = Run(RunFolder(home), run_with(*checks, cells=[1, 4], overrides=[limit]), 0)
    run.budget = Budget(lambda: now_s[0])
    for arm in run.arms_to_launch():
        with run.surviving_failure_of(arm):
            run.add_launch(arm, [], {})
            now_s[0], error = 3590, Stalled("it hangs")
            error.activity = Activity(cell=cell(8).key)
            raise error
    assert [crash.kind for crash in run.record.crashes] == ["stalled"]
    assert (bool(run.record.error), len(run.record.skipped_cells)) == (is_failed, not is_failed)
