from datetime import timedelta

import pytest

from k3repro.analysis.budget import allot
from k3repro.analysis.forecast import Forecast
from k3repro.analysis.progress import progress_lines, progress_of
from k3repro.core.prices import Price
from k3repro.core.progress import step
from k3repro.core.reasons import UNGATED, Exclusion
from k3repro.core.records import LaunchRecord
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.run import tracker
from k3repro.tasks.run.opening import open_run
from tests.doubles import records
from tests.doubles.records import NOW, cell, request

PRICE = Price(accelerator="MI355X", per_gpu_hour=2.5, currency="USD", source="a test")
EIGHT_GPUS = records.MACHINE.model_copy(update={"accelerator": "MI355X", "gpu_count": 8})


def running(cells=(), **changes):
    cells = tuple(one.excluded(Exclusion.UNGATED, UNGATED) for one in cells)
    return records.run(cells=(), status="running", **changes).model_copy(update={"cells": cells})


def after(minutes, run, price=PRICE):
    return progress_of(run, stage="x", began=NOW, now=NOW + timedelta(minutes=minutes), price=price)


def launch(arm, minutes):
    started_at = NOW + timedelta(minutes=minutes)
    return LaunchRecord(number=1, arm=arm, started_at=started_at, command=[], env={})


def test_the_money_is_the_gpus_rent_so_far():
    progress = after(90, running(machine=EIGHT_GPUS))
    assert progress.spent == 30 and str(progress).endswith("30.00 USD spent")
    assert progress.at(progress.as_of + timedelta(minutes=30)).spent == 40


def test_nothing_is_made_up_without_a_price_or_speeds():
    recipe = records.recipe("expected=null")
    progress = after(5, running(recipe=recipe, machine=EIGHT_GPUS), price=None)
    assert (progress.spent, progress.left_s) == (None, None)
    assert str(progress) == "cell 1 of 2, time left not known yet"
    assert "no price" in progress_lines(progress)[-1]
    assert after(5, running([cell()], recipe=recipe)).left_s > 0


def test_time_counts_down_in_a_load_and_not_in_a_download():
    recipe = load_recipe("wafer-mi355x")
    planned = allot(Forecast(recipe))
    downloading = after(60, running(recipe=recipe, checks=()))
    assert downloading.at(NOW + timedelta(hours=3)).left_s == pytest.approx(planned.total_s)
    assert downloading.cells_expected == len(planned.kept)

    run = running(recipe=recipe, checks=(), launches=(launch(recipe.arm_order[0], 60),))
    loading = after(61, run)
    assert loading.left_s == pytest.approx(planned.total_s - 60)
    assert loading.at(NOW + timedelta(minutes=62)).left_s == pytest.approx(planned.total_s - 120)
    assert loading.at(NOW + timedelta(days=1)).left_s > planned.total_s / 2


def test_a_launch_from_before_the_resume_is_not_taken_to_be_up():
    recipe = load_recipe("wafer-mi355x")
    run = running(recipe=recipe, checks=(), launches=(launch(recipe.arm_order[-1], -600),))
    assert after(1, run).left_s == pytest.approx(allot(Forecast(recipe)).total_s)


def test_what_is_known_to_be_wrong_is_not_even_provisional():
    good, cut = cell(), cell([request(0), request(1, error="cut")], repeat=2)
    (figures,) = after(1, running([good, cut])).provisional
    assert (figures.cells, figures.output_tok_s) == (1, good.metrics.output_tok_s)
    assert after(1, running([good], checks=(records.check("failed"),))).provisional == ()


def test_a_run_on_priced_gpus_says_what_it_has_spent(progress):
    with open_run(records.recipe(), EIGHT_GPUS) as run:
        run.add_launch("baseline", [], {})
        with step("Loading"):
            shown = tracker.read_progress(run.folder)
    assert (shown.stage, shown.price.accelerator) == ("Loading", "MI355X") and shown.spent > 0
    assert progress[-2].startswith("Progress: cell 1 of 2") and progress[-2].endswith("USD spent")


def test_a_cell_s_step_makes_no_forecast_and_no_request(monkeypatch):
    told = []
    monkeypatch.setattr(tracker, "_TELL_AFTER", timedelta(0))
    token = tracker.audience.set(told.append)
    with open_run(records.recipe(), records.MACHINE) as run:
        run.set_server_info(run.add_launch("baseline", [], {}), 1.0, {})
        before = len(told)
        monkeypatch.setattr(tracker, "progress_of", None)
        with step("Measuring"):
            assert tracker.read_progress(run.folder).stage == "Measuring"
        assert len(told) == before > 0
    tracker.audience.reset(token)


def test_a_fault_in_progress_costs_one_warning(monkeypatch, progress):
    monkeypatch.setattr(tracker, "progress_of", lambda *_, **__: 1 / 0)
    with open_run(records.recipe(), records.MACHINE) as run:
        run.add_launch("baseline", [], {})
        run.add_cell(cell(), [request(0), request(1)])
    assert len(run.folder.read().cells) == 1
    assert len([line for line in progress if "ZeroDivisionError" in line]) == 1
