import random

import pytest

from k3repro.core.estimates import points
from tests.doubles import simulated
from tests.doubles.coverage import CURVES, SATURATING, coverage, until_known
from tests.doubles.simulated import simulated_run, workload_recipe

SWEEP = "concurrency: [1, 8, 24, 32], headline: [1, 24, peak]"
SCATTER = [0, -0.03, 0.02, -0.01, 0.03, -0.01]


def swept(speed, keys="repeats: 5", rules_version=2, sweep=SWEEP):
    """`speed(key)` is a cell's throughput, or None if the sweep skips it."""
    recipe = workload_recipe(f"{{{sweep}, {keys}}}")
    run = simulated.empty_run(recipe).model_copy(update={"rules_version": rules_version})
    return simulated_run(recipe, lambda key: (n := speed(key)) and {"output_tok_s": n}, run)


def peak_of(run):
    (point,) = (point for point in points(run) if point.is_peak)
    return point


def peak(run):
    return peak_of(run).key.concurrency, peak_of(run).is_lower_bound


def repeated(run):
    return sorted({cell.key.concurrency for cell in run.cells if not cell.key.is_scout})


def lucky_at_32(key):
    if (key.concurrency, key.repeat) == (32, 0):
        return 810
    return {1: 50, 8: 300, 24: 802, 32: 756, 48: 700}[key.concurrency] * (1 + SCATTER[key.repeat])


@pytest.mark.parametrize("rules_version", [1, 2])
def test_a_peak_that_its_repeats_refute_gives_way_with_a_wider_interval(rules_version):
    run = swept(lucky_at_32, rules_version=rules_version)
    assert peak(run) == (24, False)
    found = peak_of(run).estimate("output_tok_s")
    assert found.mean == pytest.approx(802)
    # Student's t for four degrees of freedom, at 5% shared among three levels.
    assert found.half_width == pytest.approx(3.961 * 802 * 0.02449 / 5**0.5, rel=1e-3)


def test_a_level_that_a_lucky_scout_hid_is_repeated():
    def speed(key):
        return (
            2000 if (key.concurrency, key.repeat) == (24, 0) else {8: 900}.get(key.concurrency, 500)
        )

    assert (repeated(swept(speed)), peak(swept(speed))) == ([1, 8, 24], (8, False))


def test_a_rising_sweep_climbs_until_it_turns():
    run = swept(lambda key: 1000 - 10 * abs(key.concurrency - 64))
    assert [c.key.concurrency for c in run.cells if c.key.is_scout] == [1, 8, 24, 32, 48, 64, 96]
    assert (repeated(run), peak(run)) == ([1, 24, 64], (64, False))


def test_repeats_that_show_a_rise_start_the_climb_that_the_scouts_did_not():
    def speed(key):
        return (
            321 if (key.concurrency, key.repeat) == (24, 0) else min(key.concurrency, 48) * 10 + 2
        )

    assert peak(swept(speed)) == (48, False)


@pytest.mark.parametrize(("scatter", "levels"), [(0.1, [1, 24]), (1.5, [1, 24, 32]), (5, [1, 24])])
def test_a_close_scout_is_repeated_only_where_repeats_could_tell(scatter, levels):
    def speed(key):
        return {1: 50, 8: 300, 24: 800, 32: 790, 48: 700}[key.concurrency] * (
            1 + scatter * SCATTER[key.repeat]
        )

    assert repeated(swept(speed, "repeats: {least: 3}")) == levels


def test_a_plateau_is_no_lower_bound():
    run = swept(lambda key: min(key.concurrency, 24) * 40 + key.concurrency / 10)
    assert (peak(run), run.skipped_cells) == ((48, False), ())


def test_one_unlucky_scout_does_not_end_a_gentle_rise():
    def speed(key):
        luck = 0.95 if (key.concurrency, key.repeat) == (32, 0) else 1
        return 300 * key.concurrency**0.15 * luck if key.concurrency <= 96 else None

    assert peak(swept(speed)) == (96, True)


def test_a_peak_is_a_lower_bound_while_its_neighbour_has_no_figure():
    speeds = {1: 50, 8: 700, 24: 800, 32: 600}
    assert peak(swept(lambda key: speeds[key.concurrency])) == (24, False)
    assert peak(swept(lambda key: (speeds | {8: None})[key.concurrency])) == (24, True)


def test_so_is_the_best_level_of_a_sweep_without_a_peak():
    def bounded(speeds):
        run = swept(
            lambda key: speeds[key.concurrency], "repeats: 3", sweep="concurrency: [1, 8, 24, 32]"
        )
        return [point.key.concurrency for point in points(run) if point.is_lower_bound]

    speeds = {1: 50, 8: 700, 24: 800, 32: 600}
    assert (bounded(speeds), bounded(speeds | {8: None})) == ([], [24])


@pytest.mark.parametrize(
    ("keys", "room", "top"),
    [
        ("repeats: 2", 70, 64),
        ("repeats: 2", 24, 24),
        ("repeats: 2", 10**6, 512),
        ("repeats: 2, climb_to: 32", 10**6, 32),
        ("repeats: 2, climb_to: 70", 10**6, 70),
        ("repeats: 2, requests_per_stream: 400", 10**6, 48),
    ],
)
def test_a_climb_ends_at_the_pools_or_its_limit_with_a_lower_bound(keys, room, top):
    run = swept(lambda key: key.concurrency if key.concurrency <= room else None, keys)
    assert peak(run) == (top, True)
    assert len(run.skipped_cells) == (room < 10**6)


def test_a_climb_takes_in_the_very_cap_that_the_flags_state():
    recipe = workload_recipe(f"{{{SWEEP}, repeats: 2}}", "server.flags.max-running-requests=70")
    run = simulated_run(recipe, lambda key: {"output_tok_s": key.concurrency})
    assert [cell.key.concurrency for cell in run.cells if cell.key.is_scout][-2:] == [48, 70]
    assert peak(run) == (70, True)


def test_a_run_of_the_first_rules_plans_no_climb_and_its_peak_is_a_lower_bound():
    run = swept(lambda key: key.concurrency, "repeats: 2", rules_version=1)
    scouts, rounds = (
        [(1, 0), (8, 0), (24, 0), (32, 0)],
        [(n, r) for r in (1, 2) for n in (1, 24, 32)],
    )
    assert [(cell.key.concurrency, cell.key.repeat) for cell in run.cells] == scouts + rounds
    assert peak(run) == (32, True)


def test_a_level_that_survives_only_its_scout_leaves_the_next_best_as_a_lower_bound():
    def speed(key):
        if key.concurrency > 24 and (key.concurrency, key.repeat) != (32, 0):
            return None
        return {1: 50, 8: 700, 24: 600, 32: 900}[key.concurrency]

    assert peak(swept(speed)) == (8, True)


@pytest.mark.parametrize("seed", range(12))
def test_the_schedule_ends_whatever_is_skipped_put_off_or_taken_out_of_turn(seed):
    generator, curve = random.Random(seed), list(CURVES.values())[seed % len(CURVES)]
    run = simulated.empty_run(workload_recipe(f"{{{SWEEP}, {until_known(curve)}}}"))
    for _ in range(150):
        pending = run.pending_cells("baseline")
        if not pending:
            if not (put_off := [cell for cell in run.skipped_cells if cell.reason == "later"]):
                break
            kept = tuple(cell for cell in run.skipped_cells if cell not in put_off)
            run = run.model_copy(update={"skipped_cells": kept})
            continue
        assert len(set(pending)) == len(pending)
        key, fate = generator.choice(pending), generator.random()
        if fate < 0.2:
            run = simulated.with_skipped(run, key, "later" if fate < 0.15 else "for good")
        else:
            speed = max(1, curve(key.concurrency)) * generator.gauss(1, 0.05)
            run = simulated.with_cell(run, simulated.cell(key, output_tok_s=speed))
    assert run.pending_cells("baseline") == []
    assert peak_of(run).counted


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flat from 24 on", "a clear peak at 48", SATURATING])
def test_intervals_hold_the_truth_although_repeats_stop_early(name):
    shares = coverage(CURVES[name], 200, noise=0.03, procedure=until_known(CURVES[name]))
    held = [shares[what] for what in ("c=1", "c=24", "c=64", "peak", "within the pools")]
    # So few runs tell 93% only over all of them together.
    assert sum(held) / len(held) >= 0.93 and min(held) >= 0.9, shares
    assert shares["beaten"] == 0
