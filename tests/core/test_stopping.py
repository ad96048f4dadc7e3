import functools
from collections import Counter

import pytest

from k3repro.analysis.verdicts.publications import shipped_publications
from k3repro.core.errors import BadInput
from k3repro.core.estimates import points
from k3repro.core.specs import Recipe
from k3repro.core.stopping import Question
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.traffic.shapes import cell_shapes
from tests.doubles import simulated
from tests.doubles.k3_runs import FIVE_REPEATS, k3_run, minutes_and_claims
from tests.doubles.simulated import simulated_run, workload_recipe

CLAIM = "{settle: [{arm: baseline, at: 1, value: 100}]}"


def repeated(rule, mean, scatter):
    def measure(key):
        return {"output_tok_s": mean * (1 + scatter * (1, -1, 0, 0)[(key.repeat - 1) % 4])}

    return simulated_run(workload_recipe(f"{{repeats: {rule}}}"), measure)


@pytest.mark.parametrize(
    ("rule", "mean", "scatter", "count"),
    [
        (CLAIM, 100, 0.001, 3),
        (CLAIM, 100, 0.01, 4),
        (CLAIM, 100, 0.03, 5),
        (CLAIM, 91, 0.001, 8),
        (CLAIM, 80, 0.001, 3),
        ("{least: 4, most: 9, precision: 0.001}", 91, 0.01, 9),
        ("6", 100, 0, 6),
    ],
)
def test_repeats_end_once_the_interval_is_tight_and_no_verdict_hangs(rule, mean, scatter, count):
    assert len(repeated(rule, mean, scatter).cells) == count


def test_repeats_that_agree_claim_no_more_than_the_precision_that_stopped_them():
    stopped, fixed = (points(repeated(rule, 100, 0.001))[0] for rule in (CLAIM, "3"))
    assert stopped.estimate("output_tok_s").half_width == pytest.approx(2)
    assert fixed.estimate("output_tok_s").half_width == pytest.approx(0.248, abs=0.001)


def test_a_level_that_is_skipped_is_not_asked_for_again():
    run = simulated_run(workload_recipe(f"{{repeats: {CLAIM}}}"), lambda key: None)
    assert len(run.skipped_cells) == 3


def test_a_ratio_that_hangs_takes_its_repeats_from_the_arm_that_is_still_up():
    run = k3_run(speed=lambda key: 1 / 0.9 if key.arm == "baseline" else 1, noise=0.001)
    counts = Counter(c.key.arm for c in run.cells if (c.key.workload, c.key.level) == ("sweep", 1))
    assert (counts["tuned"], counts["baseline"]) == (1 + 3, 1 + 8)
    assert run.pending_cells("tuned") == []

    def as_if_later(cell):
        return cell.model_copy(update={"launch": 2 if cell.key.arm == "baseline" else 3})

    fewer = [cell for cell in run.cells if cell.key.repeat <= 3]
    assert run.model_copy(update={"cells": tuple(fewer)}).pending_cells("baseline")
    late = run.model_copy(update={"cells": tuple(map(as_if_later, fewer))})
    assert [key for key in late.pending_cells("baseline") if key.workload == "sweep"] == []


@pytest.mark.parametrize("system", ["mi355x", "b300", "b200"])
def test_a_wafer_recipe_settles_each_published_claim_about_its_system(system):
    recipe, expected = load_recipe(f"wafer-{system}"), set()
    (wafer,) = shipped_publications()
    for claim in wafer.claims.values():
        if {m.system for m in claim.measures} != {system} or claim.rule != "equivalence":
            continue
        if not (claim.of.per or claim.of.up_to_concurrency):  # Those have no one level.
            question = Question(
                arm={"padded": "tuned", "unfixed": "baseline"}.get(claim.of.arm, claim.of.arm),
                at=claim.of.concurrency,
                metric=claim.of.metric,
                value=claim.value / claim.of.scale,
                up_to=claim.up_to,
                over_baseline=bool(claim.over),
            )
            names = [
                name
                for name, one in recipe.workloads.items()
                if one.stopping and one.input_tokens == claim.of.input_tokens
            ]
            expected |= {(name, question) for name in names}
    rules = {name: one.stopping for name, one in recipe.workloads.items() if one.stopping}
    assert {(name, one) for name, rule in rules.items() for one in rule.settle} == expected
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


@pytest.mark.slow
def test_the_default_recipe_decides_as_much_in_under_three_quarters_of_the_time():
    def totals(*overrides):
        runs = (k3_run("mi355x", *overrides, noise=0.01, seed=n, by_agenda=True) for n in range(5))
        return [sum(column) / 5 for column in zip(*map(minutes_and_claims, runs), strict=True)]

    (minutes, decided), (before, decided_before) = totals(), totals(*FIVE_REPEATS)
    assert minutes <= 0.73 * before
    assert decided >= decided_before > 0


def test_a_scout_is_shorter_and_still_fills_its_streams():
    keys = "concurrency: [1, 8], requests_per_stream: 4, min_requests: 8, headline: [peak]"
    for share, counts in ((0.5, [4, 16]), (0.01, [1, 8]), (1, [8, 32])):
        run = simulated.empty_run(workload_recipe(f"{{{keys}, scout_share: {share}}}"))
        shapes = functools.partial(cell_shapes, run.recipe.workloads["sweep"], seed=[0])
        scouts = run.pending_cells("baseline")
        assert [len(shapes(key)) for key in scouts] == counts
        assert len(shapes(scouts[1].model_copy(update={"repeat": 1}))) == 32


@pytest.mark.parametrize(
    ("repeats", "message"),
    [
        ("0", "repeats: expected at least 1, got 0$"),
        ("many", 'repeats: expected a whole number, got "many"$'),
        ("{least: 2}", "repeats.least: expected at least 3, got 2$"),
        ("{least: 6}", "`most` is 5, and must not be below `least`"),
        ("{precison: 0.1}", 'did you mean "precision"'),
        ("{precision: 2}", "expected less than 1"),
        ("{settle: [{arm: baseline, at: top, value: 1}]}", 'expected a concurrency or "peak"'),
        ("{settle: [{arm: baseline, at: 1, value: 2, up_to: 1}]}", "up_to must be above value"),
        ("{least: 3}, soak_s: 60", "a soak holds one level"),
        ("{least: 3}, concurrency: [1, 8], search: true, slo: {ttft_ms: 1}", "a fixed number"),
    ],
)
def test_a_bad_rule_is_refused(repeats, message):
    with pytest.raises(BadInput, match=message):
        workload_recipe(f"{{repeats: {repeats}}}")
