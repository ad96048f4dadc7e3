import json
import random
from itertools import pairwise

import pytest
from click.testing import CliRunner

from k3repro.analysis.compare import change_table, compare
from k3repro.analysis.summary import summarise
from k3repro.cli.main import cli
from k3repro.core.errors import BadInput
from k3repro.core.fallbacks import FallbackRecord
from k3repro.core.identity import identify
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.store.conclusions import compare_runs
from tests.doubles import records
from tests.doubles.k3_runs import k3_run, store
from tests.doubles.short_runs import short_run, with_cells


def command(*arguments):
    return CliRunner().invoke(cli, ["compare", *arguments], catch_exceptions=False).stdout


def test_a_planted_slowdown_shows_beside_what_differs(home):
    slower = short_run(sglang="0.6", day=1, seed=1, speed=lambda k: 0.9 if k.arm == "tuned" else 1)
    ids = [store(home, run).run_id for run in (short_run(), slower)]
    found = json.loads(command(*ids, "--json"))
    assert found["differences"] == ["engine.sglang: 0.5.23 -> 0.6"]
    peaks = [c for c in found["changes"] if (c["metric"], c["load"]) == ("output_tok_s", "c=64")]
    baseline, tuned = sorted(peaks, key=lambda change: change["arm"])
    assert baseline["low"] < 1 < baseline["high"]
    assert tuned["low"] < 0.9 < tuned["high"] < 1
    for text in ("fingerprints differ", "lower", "only scouted", "within a launch"):
        assert text in command(*ids)
    with pytest.raises(BadInput, match="both name"):
        command(ids[1], "latest")


def test_unlike_workloads_and_loads_that_one_run_lacks():
    other = short_run(
        "mi355x", "workloads.sweep.prompts=text", "workloads.sweep.concurrency=[1, 4, 64]"
    )
    found = compare(short_run(), other)
    assert "tuned/sweep c=8" in found.only_in_a
    assert "tuned/sweep c=4" in found.only_in_b
    assert {change.alike for change in found.changes} == {False}
    assert "B has kimi-k3, 1024 in, 400 out, text prompts" in found.warnings[0]


def test_untrusted_cells_are_not_compared():
    found = compare(short_run(), with_cells(short_run(), excluded_by="a gate"))
    assert (found.same_fingerprint, found.changes) == (True, [])
    assert "untrusted cells" in found.warnings[0]


@pytest.mark.parametrize("order", [1, -1])
def test_an_arm_that_was_degraded_on_either_side_is_marked(order):
    healthy = short_run()
    cells = [c.model_copy(update={"launch": 1 + (c.key.arm != "tuned")}) for c in healthy.cells]
    fallback = FallbackRecord(
        arm="tuned",
        launch=1,
        name="planted",
        kind="degraded",
        says="it limps",
        lines=1,
        first_line="a line",
    )
    slowed = healthy.model_copy(update={"cells": tuple(cells), "fallbacks": (fallback,)})
    found = compare(*[healthy, slowed][::order])
    assert {(c.arm, c.degraded) for c in found.changes} == {
        ("tuned", "planted"),
        ("baseline", None),
    }
    assert {row[0] for row in change_table(found).rows} == {"tuned (DEGRADED)", "baseline"}
    assert any("it limps" in warning for warning in found.warnings)


def test_without_a_fingerprint_the_recipes_are_compared():
    found = compare(records.run(), short_run())
    assert found.same_fingerprint is None
    assert "hardware.accelerator: CPU -> MI355X" in found.differences


def test_two_engines_differ_in_precision_and_draft():
    a = short_run()
    b = a.model_copy(update={"recipe": load_recipe("vllm-mi355x")})
    b = b.model_copy(update={"identity": identify(b.recipe, b.machine, b.engine, b.weights)})
    found = compare(a, b)
    engine, precision, draft, _ = found.serving_differences
    assert engine.startswith("engine: SGLang 0.5.23 -> vLLM")
    assert precision.endswith("-> KV cache fp8, experts' activations 8 bits")
    assert draft.startswith("draft of tuned: dspark with kimi-k3-dspark -> dspark with ")
    assert not any(line.startswith("arms.") for line in found.differences)
    assert compare(a, a).serving_differences == []


def test_two_arms_of_one_run(home):
    run = store(home, short_run()).read()

    found = json.loads(command("latest:baseline", f"{run.run_id}:tuned", "--json"))

    (answer,) = found["answers"]
    assert (
        answer.startswith("Against baseline, tuned is faster at ") and "beyond the noise" in answer
    )
    (peak,) = (c for c in found["changes"] if (c["metric"], c["load"]) == ("output_tok_s", "c=64"))
    assert 1 < peak["low"] < peak["ratio"] < peak["high"]
    assert any("speculative-algorithm" in line for line in found["differences"])
    assert answer in summarise(run, home / "runs" / run.run_id).notes


def test_equal_arms_are_not_told_apart():
    found = compare(short_run(), short_run(seed=2, day=1), "baseline", "baseline")

    assert found.answers[0].startswith("Neither A's baseline nor B's baseline")


def test_loads_are_matched_by_their_shape_and_not_their_names():
    a = short_run()
    cells = tuple(
        cell.model_copy(update={"key": cell.key.model_copy(update={"workload": "other"})})
        for cell in a.cells
    )
    recipe = a.recipe.model_copy(update={"workloads": {"other": a.recipe.workloads["sweep"]}})

    found = compare(a, a.model_copy(update={"run_id": "b", "recipe": recipe, "cells": cells}))

    assert {(one.ratio, one.alike) for one in found.changes} == {(1, True)}
    assert found.only_in_a == found.only_in_b == []


def test_an_arm_that_the_run_lacks_is_refused(home):
    store(home, short_run())

    with pytest.raises(BadInput, match="tuned"):
        compare_runs(home, "latest:tunde", "latest:baseline")


def test_equal_arms_are_seldom_called_different_however_many_loads():
    def launched(seed):
        luck = random.Random(seed).gauss(1, 0.005)
        only = (f"workloads.{name}=null" for name in ("sampled", "prefill", "prefill-32k"))
        return k3_run("mi355x", "arms.tuned=null", *only, speed=lambda key: luck, seed=seed)

    runs = [launched(seed) for seed in range(21)]

    assert sum("beyond the noise" in compare(a, b).answers[0] for a, b in pairwise(runs)) <= 1
