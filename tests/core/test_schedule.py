import pytest

from k3repro.core.cell_records import ClientUsage, SkippedCell
from k3repro.core.errors import BadInput
from k3repro.core.estimates import points
from tests.doubles import simulated
from tests.doubles.coverage import CURVES, coverage
from tests.doubles.simulated import simulated_run, workload_recipe

SCOUTED = "{concurrency: [1, 8, 24, 48], headline: [1, 24, peak], repeats: 2}"


def order(run):
    return [(cell.key.concurrency or cell.key.rate, cell.key.repeat) for cell in run.cells]


def test_the_sweep_is_scouted_once_and_the_headline_repeated_in_turn():
    run = simulated_run(
        workload_recipe(SCOUTED), lambda key: {"output_tok_s": 100 - abs(key.concurrency - 8)}
    )
    scouts, repeats = [(1, 0), (8, 0), (24, 0), (48, 0)], [(1, 1), (8, 1), (24, 1)]
    assert order(run) == scouts + repeats + [(1, 2), (8, 2), (24, 2)]


def test_a_lucky_scout_does_not_lift_the_peak():
    def measure(key):
        return {"output_tok_s": 500 if (key.concurrency, key.repeat) == (48, 0) else 100}

    found = {p.key.concurrency: p for p in points(simulated_run(workload_recipe(SCOUTED), measure))}
    assert [level for level, point in found.items() if point.is_peak] == [48]
    assert found[48].values("output_tok_s") == [100, 100]
    assert found[8].is_scout_only
    assert found[8].estimate("output_tok_s").low is None


def test_a_spoilt_scout_cannot_be_the_peak():
    run = simulated.empty_run(workload_recipe(SCOUTED))
    for key in run.pending_cells("baseline")[:4]:
        cell = simulated.cell(
            key, output_tok_s=key.concurrency, failed_requests=int(key.concurrency == 48)
        )
        lag_ms = 500 if key.concurrency == 24 else 1
        cell = cell.model_copy(update={"client": ClientUsage(0.1, lag_ms, lag_ms)})
        run = simulated.with_cell(run, cell)
    assert {key.concurrency for key in run.pending_cells("baseline")} == {1, 8, 24}


def test_overriding_the_levels_needs_no_new_headline():
    for headline, expected in (("[1, 24]", [(4, 0), (1, 1)]), ("[24]", [(1, 1), (4, 1)])):
        recipe = workload_recipe(f"{{concurrency: [1, 4], headline: {headline}, repeats: 1}}")
        assert order(simulated_run(recipe, lambda key: {})) == expected


@pytest.mark.slow
def test_intervals_cover_the_truth_where_picking_the_peak_flatters_most():
    shares = coverage(CURVES["flat from 24 on"], runs=1200)
    assert shares.pop("peak over truth") == pytest.approx(1, abs=0.005)
    assert shares.pop("beaten") == 0 and shares.pop("lower bound") < 0.05
    assert all(0.93 <= share <= 0.98 for share in shares.values()), shares


def search(levels, attainment):
    recipe = workload_recipe(f"{{{levels}, search: true, slo: {{ttft_ms: 100}}, repeats: 2}}")
    run = simulated_run(recipe, lambda key: {"slo_attainment": attainment(key)})
    return run, [p.key.concurrency or p.key.rate for p in points(run) if p.is_most_within_slo]


@pytest.mark.parametrize("most", [1, 2, 7, 13, 19, 64])
def test_a_search_finds_the_most_streams_within_the_slo(most):
    run, found = search("concurrency: [1, 64]", lambda key: float(key.concurrency <= most))
    assert found == [most]
    assert len(run.cells) <= 11


def test_a_search_finds_a_rate():
    _, (found,) = search("concurrency: null, rate: [0.5, 4, 50]", lambda key: float(key.rate < 7.3))
    assert 7.3 / 1.05 <= found < 7.3


def test_a_search_reports_only_what_its_repeats_confirm():
    _, found = search(
        "concurrency: [1, 2, 3]", lambda key: float(key.is_scout or key.concurrency < 3)
    )
    assert found == [2]
    run, found = search("concurrency: [1, 64]", lambda key: 0.89)
    assert (order(run), found) == ([(1, 0)], [])


def test_repeats_that_were_left_out_do_not_send_a_search_down():
    run, _ = search("concurrency: [1, 2, 3]", lambda key: 1.0)
    skipped = tuple(SkippedCell(key=cell.key, reason="no room") for cell in run.cells[3:])
    run = run.model_copy(update={"cells": run.cells[:3], "skipped_cells": skipped})
    assert [cell.key.concurrency for cell in skipped] == [3, 3]
    assert run.pending_cells("baseline") == []


def test_a_repeat_that_is_excluded_for_its_failures_still_refutes_its_level():
    def attainment(key):
        return 0.3 if (key.concurrency, key.repeat) == (3, 2) else 1.0

    run, _ = search("concurrency: [1, 2, 3]", attainment)
    cells = tuple(
        cell.model_copy(update={"excluded_by": "errors" if attainment(cell.key) < 1 else None})
        for cell in run.cells
    )
    found = points(run.model_copy(update={"cells": cells}))
    assert [point.key.concurrency for point in found if point.is_most_within_slo] == [2]


def test_a_soak_goes_on_until_its_time_is_measured():
    recipe = workload_recipe("{soak_s: 100, repeats: 1}")
    assert len(simulated_run(recipe, lambda key: {"duration_s": 30}).cells) == 4


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ("{rate: [2]}", "concurrency and rate cannot be combined"),
        ("{concurrency: []}", "at least 1 entry, or a `rate`"),
        ("{search: true, concurrency: [1, 8]}", "needs an `slo`"),
        ("{search: true, slo: {ttft_ms: 1}}", "a lowest and a highest level"),
        ("{slo: {attainment: 0.5}}", "give it a ttft_ms"),
        ("{soak_s: 60}", "a soak holds one level"),
        ("{soak_s: 60, repeats: 1, headline: [peak]}", "headline and soak_s cannot be combined"),
        ("{concurrency: null, rate: [1], headline: [peak]}", "there are none"),
        ("{shared_prefix_tokens: 10}", "must leave room in a prompt of 10"),
        ("{turns: 1000}", "need room for"),
        ("{concurrency: null, rate: [10000], arrivals_s: 600}", "6,000,000 requests"),
        ("{mix: [{input_tokens: 5}]}", 'lacks the key "output_tokens"'),
    ],
)
def test_keys_that_contradict_each_other_are_refused(workload, message):
    with pytest.raises(BadInput, match=message):
        workload_recipe(workload)
