"""The search of `tune`, on simulated trials whose speeds are those that others measured."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from k3repro.analysis.budget import require_enough
from k3repro.analysis.tuning.search import Candidate, Result, Search
from k3repro.analysis.tuning.trials import result_of, trial_recipe
from k3repro.core.cell_records import ServerMetrics
from k3repro.core.errors import BadInput
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.tune.order import read_search
from k3repro.tasks.tune.session import Session, write_recipe
from tests.analysis.test_degradation import degraded
from tests.doubles import records
from tests.doubles.simulated import simulated_run, workload_recipe

BLOCK, CAP, CHUNK, GRAPHS = "block", "cap", "chunk", "graphs"
START = {BLOCK: 7, CAP: 48, CHUNK: 16384, GRAPHS: 256}
SPACE = {BLOCK: [2, 3, 5], CAP: [24], CHUNK: [8192, 32768, 65536], GRAPHS: [384, 512]}
BY_BLOCK = {2: 367, 3: 401, 5: 235, 7: 238}
LAUNCH_NOISE, REPEAT_NOISE = 0.01, 0.015
RECIPE = workload_recipe("{concurrency: [48]}")


def trial(values, running=48, **changes):
    """A stored trial with these repeats, whose server ran so many of its 48 streams."""
    purpose = "confirm" if len(values) == 3 else "try"
    recipe = trial_recipe(RECIPE, "baseline", "peak", "any", Candidate(purpose, {}))
    run = simulated_run(recipe, lambda key: {"output_tok_s": values[key.repeat - 1]})
    server = ServerMetrics(running_max=running, queued_mean=48 - running)
    cells = tuple(cell.model_copy(update={"server": server}) for cell in run.cells)
    return run.model_copy(update={"cells": cells} | changes)


FREE = trial([238, 238])
QUEUED = result_of(trial([363, 363], running=24), "peak", FREE).lost


def on_the_grid(flags):
    if flags[GRAPHS] == 512:
        return 0, "it crashed"
    if flags[CAP] == 24:  # It would look best of all.
        return max(363, 1.1 * BY_BLOCK[flags[BLOCK]]), QUEUED
    return BY_BLOCK[flags[BLOCK]] * (816 / 875 if flags[CHUNK] == 8192 else 1), None


def searched(seed, truth, launches=10, spread=1):
    rng = random.Random(seed)
    flags = rng.sample(list(SPACE), len(SPACE))
    search = Search(START, {flag: rng.sample(SPACE[flag], len(SPACE[flag])) for flag in flags})
    while candidate := search.next(launches - len(search.history)):
        speed, lost = truth(START | candidate.changes)
        speed *= rng.gauss(1, spread * LAUNCH_NOISE)
        repeats = range(3 if candidate.purpose.startswith("confirm") else 2)
        values = [speed * rng.gauss(1, spread * REPEAT_NOISE) for _ in repeats]
        search.add(candidate, Result(values, lost, "run"))
    return search


def test_block_size_3_is_found_within_ten_launches_and_never_the_capped_server():
    searches = [searched(seed, on_the_grid) for seed in range(1000)]

    assert max(len(search.history) for search in searches) <= 10
    assert Counter(search.winner.get(BLOCK) for search in searches)[3] >= 950
    assert not any(CAP in search.winner for search in searches)
    assert sum(any(CAP in one.changes for one, _ in s.history) for s in searches) > 900


@pytest.mark.parametrize("spread", [1, 2])
def test_among_equal_candidates_a_gain_is_rare(spread):
    searches = [searched(seed, lambda flags: (400, None), spread=spread) for seed in range(1000)]

    assert sum(bool(search.winner) for search in searches) <= 50
    assert any(search.gain for search in searches)


def test_a_winner_that_does_not_repeat_leaves_the_start():
    search = Search({BLOCK: 7}, {BLOCK: [3]})
    for values in ([238, 238], [401, 401], [239, 240, 238], [238, 239, 238]):
        search.add(search.next(), Result(values, None, "run"))

    assert (search.next(), search.winner) == (None, {})


def test_what_is_ruled_out_costs_no_launch():
    search = Search(START, {BLOCK: [2, 3]}, lambda changes: "no room" * (changes[BLOCK] == 2))
    search.add(search.next(), Result([238], None, "run"))

    assert search.next().changes == {BLOCK: 3}
    assert search.history[-1][1] == Result(lost="no room")


def test_a_trial_loses_by_queueing_by_a_failed_check_and_by_an_error():
    assert result_of(trial([300, 302]), "peak", FREE).mean == 301
    assert "queued" in QUEUED
    for planted in ({"checks": (records.check("failed"),)}, {"error": "it died"}):
        assert result_of(trial([900, 900], **planted), "peak", FREE).mean == 0


def test_a_trial_loses_by_a_fallback_that_the_start_lacks():
    limping = degraded(trial([900, 900]), "baseline", launch=1)

    assert result_of(limping, "peak", FREE).lost == "it ran degraded: planted"
    assert result_of(limping, "peak", limping).lost is None


@pytest.mark.parametrize("system", ["mi355x", "b300", "b200"])
def test_a_wafer_recipe_searches_the_block_size_first(system):
    order = read_search(f"wafer-{system}")
    search = order.search()
    search.add(search.next(), Result([1], None, "run"))

    assert search.next().flag == "speculative-dspark-block-size"
    assert order.expected_s(order.most_launches) > order.expected_s(4) > 0


def test_the_memory_plan_rules_a_candidate_out():
    order = read_search("wafer-mi355x")

    assert "memory plan" in order.why_ruled_out({"mem-fraction-static": 0.6})
    assert order.why_ruled_out({"speculative-dspark-block-size": 3}) is None


def test_trials_share_their_prompts_but_for_the_confirmation():
    recipe = load_recipe("wafer-mi355x")
    purposes = ("start", "try", "confirm", "confirm-start")
    start, tried, winner, again = (
        trial_recipe(recipe, "tuned", "peak", "any", Candidate(one, {})).seed for one in purposes
    )

    assert start == tried and winner == again and len({recipe.seed, start, winner}) == 3


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"recipe": "cpu-smoke"}, "nothing new to try"),
        ({"tries": ["chunked-prefill-size"]}, "write it as"),
        ({"tries": ["port=[1, 2]"]}, "port"),
        ({"tries": ["api-key=hunter2hunter2"]}, "no secret"),
        ({"tries": ['chat-template=["https://a.example/t?token=abcdef123456"]']}, "no secret"),
        ({"arm": "tunde"}, "tuned"),
        ({"goal": "speed"}, "no goal"),
        ({"budget": "soon"}, "is no time"),
        ({"budget": "5m"}, "too short"),
        ({"recipe": "openai-k3", "overrides": ["server.endpoint=http://127.0.0.1:1"]}, "endpoint"),
    ],
)
def test_a_search_that_cannot_work_is_refused_at_once(options, said):
    with pytest.raises(BadInput, match=said):
        read_search(**{"recipe": "wafer-mi355x"} | options)


@pytest.mark.parametrize(("lost", "winner"), [(1, {BLOCK: 3}), (2, {})])
def test_a_lost_confirmation_is_made_once_more(lost, winner):
    search, crashes = Search({BLOCK: 7}, {BLOCK: [3]}), iter(["it crashed"] * lost)
    while candidate := search.next():
        speed = 401 if candidate.changes else 238
        crash = next(crashes, None) if candidate.purpose == "confirm" else None
        search.add(candidate, Result([speed, speed + 1], crash, "run"))

    assert (search.winner, bool(search.why_unconfirmed)) == (winner, not winner)


def test_queueing_no_more_than_the_start_is_no_loss():
    start = trial([238, 238], running=36)

    assert result_of(trial([401, 401], running=36), "peak", start).lost is None
    assert result_of(trial([401, 401], running=24), "peak", start).lost == QUEUED


def test_zero_is_a_value_to_try():
    assert Search({}, {CAP: [0, False, 4]}).untried == {CAP: [0, 4]}


def test_the_budget_that_plan_names_has_room_for_a_candidate(home):
    order = read_search("wafer-mi355x", budget="90m")
    session = Session(order, home, FREE.machine)
    trials = session.candidates()
    session.add(next(trials), FREE)
    session._began -= order.expected_s(1)

    candidate = next(trials)

    assert candidate.purpose == "try"
    require_enough(session.recipe_of(candidate))


def begun(home, **options):
    """A search of the block size whose start has been measured, and its further candidates."""
    tries = ["speculative-dspark-block-size=[3]"]
    session = Session(read_search("wafer-mi355x", tries=tries, **options), home, FREE.machine)
    trials = session.candidates()
    session.add(
        next(trials),
        FREE.model_copy(update={"finished_at": FREE.started_at + timedelta(minutes=9)}),
    )
    return session, trials


def test_a_start_that_limps_in_the_confirmation_makes_no_winner(home, tmp_path):
    session, trials = begun(home)
    limping = degraded(trial([100, 101, 100]), "baseline", launch=1)
    for candidate in trials:
        session.add(candidate, trial([401, 402, 400]) if candidate.changes else limping)

    tuned = session.finish(tmp_path / "tuned.yaml")

    assert not tuned.changes and "degraded" in tuned.answer
    assert "tuned" not in load_recipe(tuned.path).flag_sources("tuned").values()


def test_a_candidate_that_hangs_loses_and_leaves_the_budget_to_the_others(home, tmp_path):
    session, trials = begun(home, budget="10h")
    candidate = next(trials)
    recipe = FREE.recipe.model_copy(update={"budget": session.recipe_of(candidate).budget})
    session.add(candidate, trial([0, 0], recipe=recipe, error="the budget ran out"))

    tuned = session.finish(tmp_path / "tuned.yaml")

    assert recipe.budget_s < 3600 and "far longer" in tuned.trials[1].lost and not tuned.untried


def test_a_written_recipe_means_the_same(tmp_path):
    recipe = load_recipe("wafer-mi355x")

    write_recipe(tmp_path / "whole.yaml", recipe)

    assert load_recipe(str(tmp_path / "whole.yaml")) == recipe
