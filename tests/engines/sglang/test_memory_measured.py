"""The memory plan against launches that others logged. `memory_fitted.py` names the sources."""

import json

import pytest

from k3repro.cli.plan_output import print_plan
from k3repro.engines.sglang.memory.concerns import memory_concerns, remedy
from k3repro.engines.sglang.memory.plan import plan_memory
from k3repro.environments.loading.loader import load_recipe, with_overrides
from k3repro.tasks.doctor.supplies import _memory_findings
from k3repro.tasks.plan.plan import make_plan

DSPARK = {"speculative-algorithm": "DSPARK"}
REPLAY = {**DSPARK, "enable-linear-replayssm-spec": True}
CACHED = {"disable-radix-cache": False}
BLOCK, REQUESTS = "speculative-dspark-block-size", "max-running-requests"

# The fraction, other flags, then what was logged: cache tokens, running requests and free GiB.
LIVED = [
    (0.85, {}, 838_048, 370, 35.13),
    (0.93, {}, 1_292_032, 570, 12.21),
    (0.85, DSPARK, 551_629, 48, 30.38),
    (0.92, DSPARK, 1_174_618, 48, 12.81),
    (0.92, {**DSPARK, REQUESTS: 24}, 1_537_796, 24, 18.88),
]
DIED = [
    (0.94, {}, 1_348_780, 595, 9.35),
    (0.93, DSPARK, 1_263_617, 48, 10.30),
    (0.95, {}, 1_405_528, 620, 6.45),
    (0.93, {"cuda-graph-max-bs-decode": 512}, 1_292_032, 570, 8.12),
]
# These were sent prompts of 8,192 tokens, and not of 16,384.
OTHERS = [
    (0.93, {"cuda-graph-max-bs-decode": 384}, 1_292_032, 570, 10.08),
    (0.93, CACHED, 1_292_032, 114, 16.36),
    (0.93, {**CACHED, "mamba-radix-cache-strategy": "extra_buffer_lazy"}, 1_292_032, 142, 15.82),
    (0.93, {"mamba-ssm-dtype": "bfloat16"}, 1_291_496, 1104, 10.11),
    (0.92, {**DSPARK, REQUESTS: 16}, 1_658_855, 16, 20.81),
    (0.92, {**DSPARK, REQUESTS: 32}, 1_416_737, 32, 16.83),
    (0.92, {**DSPARK, REQUESTS: 40}, 1_295_677, 40, 14.98),
    (0.92, {**DSPARK, BLOCK: 2}, 1_586_556, 48, 21.51),
    (0.92, {**DSPARK, BLOCK: 3}, 1_504_168, 48, 19.94),
    (0.92, {**DSPARK, BLOCK: 5}, 1_339_393, 48, 16.01),
    (0.92, {**REPLAY, BLOCK: 3}, 1_803_795, 48, 20.51),
    (0.85, {**REPLAY, REQUESTS: 128}, 997_441, 128, 13.59),
]


def plain_recipe(name):
    """Its baseline arm, with SGLang's own choice of pools, and no more than 16 streams."""
    pools = {REQUESTS: False, "max-mamba-cache-size": False, "cuda-graph-max-bs-decode": 256}
    cut = [
        "arms.tuned=null",
        "workloads={sweep: null, sweep-text: null, sampled: {concurrency: 16}}",
    ]
    return load_recipe(name, [*cut, f"server.flags={json.dumps(pools)}"])


MI355X = plain_recipe("wafer-mi355x")


def launched(fraction, flags, recipe=MI355X):
    server = recipe.server.model_copy(
        update={"flags": recipe.server.flags | flags | {"mem-fraction-static": fraction}}
    )
    return recipe.model_copy(update={"server": server})


@pytest.mark.parametrize(("fraction", "flags", "tokens", "requests", "free"), LIVED + DIED + OTHERS)
def test_the_pools_on_mi355x(capsys, fraction, flags, tokens, requests, free):
    print_plan(make_plan(launched(fraction, flags)), as_json=True)
    memory = json.loads(capsys.readouterr().out)["arms"][0]["memory"]
    assert memory["cache_tokens"] == pytest.approx(tokens, rel=0.015)
    assert memory["running_requests"] == pytest.approx(requests, abs=1)
    assert free - 1.4 < memory["free_gib"] < free + 0.8


@pytest.mark.parametrize(
    ("dcp", "ratio", "tokens_a_gpu", "requests"), [(1, 0.86, 475_776, 35), (8, 5.13, 63_744, 48)]
)
def test_the_pools_on_b300(dcp, ratio, tokens_a_gpu, requests):
    flags = {**REPLAY, **CACHED, "dcp-size": dcp, "mamba-full-memory-ratio": ratio}
    memory = plan_memory(launched(0.85, flags, plain_recipe("wafer-b300")), "baseline")
    assert memory.cache_tokens == pytest.approx(dcp * tokens_a_gpu, rel=0.03)
    assert memory.running_requests == pytest.approx(requests, abs=1)


@pytest.mark.parametrize("row", LIVED + DIED)
def test_only_the_servers_that_died_are_warned_of(capsys, row):
    recipe = launched(*row[:2])
    plan = make_plan(recipe)
    print_plan(plan, as_json=False)
    opening = capsys.readouterr().out.partition("\n\n")[0]
    (finding,) = _memory_findings(recipe)
    dies = row in DIED
    assert [concern.lack for concern in plan.answer.concerns] == ["activations"] * dies
    assert ("run out of memory" in opening) == dies
    assert (plan.answer.can_run, finding.outcome) == (True, "warning" if dies else "ok")


@pytest.mark.parametrize(
    ("fraction", "lack", "outcome"),
    [
        (0.7, "pools", "problem"),
        (0.82, "pools", "warning"),
        (0.86, "cache", "warning"),
        (0.885, "activations", "warning"),
    ],
)
def test_a_wrong_fraction_is_found_and_its_remedy_works(fraction, lack, outcome):
    recipe = load_recipe("wafer-mi355x", [f"arms.tuned.flags.mem-fraction-static={fraction}"])
    assert [concern.lack for concern in memory_concerns(recipe, "tuned")] == [lack]
    assert [finding.outcome for finding in _memory_findings(recipe)] == [outcome, "ok"]
    mended = with_overrides(recipe, [remedy(recipe, "tuned").partition("--set ")[2]])
    assert memory_concerns(mended, "tuned") == []


@pytest.mark.parametrize(
    ("flags", "lacks"),
    [
        ({"max-mamba-cache-size": 8}, ["requests"]),
        ({"max-mamba-cache-size": 4, **CACHED}, ["pools"]),
        ({"chunked-prefill-size": -1}, ["activations"]),
        ({"tp-size": 4}, ["weights"]),
    ],
)
def test_what_no_fraction_mends(flags, lacks):
    recipe = launched(0.85, flags)
    assert [concern.lack for concern in memory_concerns(recipe, "baseline")] == lacks
    assert "--set" not in remedy(recipe, "baseline")
