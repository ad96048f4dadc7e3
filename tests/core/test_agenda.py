"""The order of an arm's cells, what crashes do to it, and when an arm is launched again."""

import pytest

from k3repro.core import agenda
from k3repro.core.cell_records import SkippedCell
from k3repro.core.crashes import Crash
from k3repro.core.errors import BadInput
from k3repro.core.records import Dropped
from k3repro.core.workloads import CellKey
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.run.order import read_order
from k3repro.tasks.run.relaunch import why_not_relaunch
from tests.doubles import records

WAFER = load_recipe("wafer-mi355x")


def key(workload="sweep", concurrency=80, repeat=0):
    return CellKey(arm="tuned", workload=workload, concurrency=concurrency, repeat=repeat)


def crash(launch=1, **fields):
    return Crash(arm="tuned", launch=launch, at=records.NOW, kind="died", cause="why", **fields)


def wafer(*crashes, recipe=WAFER):
    return records.run(recipe=recipe, rules_version=2, cells=(), checks=(), crashes=crashes)


def measured(run, choose):
    """With the loads in the order in which they first came. Throughput peaks at 64 streams."""
    loads = []
    while chosen := choose(run, "tuned"):
        if skipped := agenda.given_up(run, chosen):
            reason = skipped.reason
            skipped = (*run.skipped_cells, SkippedCell(key=chosen, reason=reason))
            run = run.model_copy(update={"skipped_cells": skipped})
            continue
        streams = chosen.concurrency
        figures = {"output_tok_s": 100.0 - abs(streams - 64), "max_concurrency": streams}
        cell = records.cell(launch=len(run.crashes) + 1)
        update = {"key": chosen, "metrics": cell.metrics.model_copy(update=figures)}
        run = run.model_copy(update={"cells": (*run.cells, cell.model_copy(update=update))})
        loads.append((chosen.workload, streams))
    return run, list(dict.fromkeys(loads))


def test_the_headline_comes_before_the_top_level_and_the_long_prompt():
    run, early = measured(wafer(), agenda.next_headline_cell)
    assert {name for name, _ in early} == {"sweep", "sweep-text"}
    repeated = {cell.key.concurrency for cell in run.cells if cell.key.repeat == 3}
    assert (repeated, max(streams for _, streams in early)) == ({1, 2, 4, 8, 16, 24, 64}, 64)
    assert agenda.checks_at_once(run, "tuned", 80) == 72

    run, late = measured(run, agenda.next_cell)
    assert {("sweep", 80), ("sampled", 64)} <= set(late)
    assert (late[-1], run.pending_cells("tuned")) == (("prefill", 1), [])
    assert agenda.checks_at_once(run, "tuned", None) is None


@pytest.mark.parametrize(
    ("out_of_memory", "put_off"),
    [(False, set()), (True, {("sweep", 64), ("sweep-text", 48), ("sampled", 64)})],
)
def test_a_load_that_crashed_goes_last_and_so_do_heavier_ones_if_memory_ran_out(
    out_of_memory, put_off
):
    run = wafer(crash(cell=key(concurrency=48), out_of_memory=out_of_memory))
    _, loads = measured(run, agenda.next_cell)
    at = loads.index(("sweep", 48))
    assert ("prefill", 1) in loads[:at] and ("sweep-text", 32) in loads[:at]
    assert put_off <= set(loads[at:]) and bool(loads[at + 1 :]) == out_of_memory


@pytest.mark.parametrize(
    ("out_of_memory", "lost"),
    [
        (False, {("sweep", 64)}),
        (
            True,
            {(name, level) for name in ("sweep", "sweep-text") for level in (64, 80)}
            | {("sampled", 64)},
        ),
    ],
)
def test_a_second_crash_gives_the_load_up(out_of_memory, lost):
    twice = (crash(n, cell=key("sweep", 64, n), out_of_memory=out_of_memory) for n in (1, 2))
    run, _ = measured(wafer(*twice), agenda.next_cell)
    assert {(cell.key.workload, cell.key.concurrency) for cell in run.skipped_cells} == lost


@pytest.mark.parametrize(
    ("crashes", "relaunches", "recurs", "reason"),
    [
        ([crash(cell=key())] * 2, 4, True, None),
        ([crash(check="retrieval")] * 2, 1, True, None),
        ([crash(check="logits-decode"), crash(2, check="accuracy")], 1, False, None),
        ([crash(check="accuracy"), crash(2, check="accuracy")], 1, False, "twice in check"),
        ([crash()], 0, True, "in the same way"),
        ([crash(cell=key())], 5, False, "server.relaunches allows 5"),
    ],
)
def test_when_an_arm_is_not_launched_again(crashes, relaunches, recurs, reason):
    found = why_not_relaunch(wafer(*crashes), relaunches, recurs)
    assert reason in found if reason else found is None


def test_a_resume_may_drop_levels_and_workloads_and_add_none(home):
    run_id = records.stored(home, recipe=WAFER, status="failed", cells=(), checks=()).run_id
    order = read_order(
        None, ["workloads.sweep.concurrency=[1, 24]", "workloads.prefill=null"], run_id
    )
    assert order.recipe.workloads == WAFER.workloads
    assert {Dropped(workload="prefill"), Dropped(workload="sweep", level=2)} <= set(order.dropped)
    run = wafer().model_copy(update={"dropped": order.dropped})
    keys = [key(concurrency=n) for n in (2, 24, 96)] + [key("sweep-text"), key("prefill", 1)]
    assert [bool(agenda.given_up(run, one)) for one in keys] == [True, False, True, False, True]

    for change in ("concurrency=[1, 3]", "output_tokens=399"):
        with pytest.raises(BadInput, match="fingerprint would change"):
            read_order(None, [f"workloads.sweep.{change}"], run_id)
