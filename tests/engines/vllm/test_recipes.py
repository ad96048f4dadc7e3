import json
from pathlib import Path

import pytest

from k3repro.analysis.cost.offers import CostTarget, measured_offers
from k3repro.analysis.verdicts.judging import own_verdicts, verdicts
from k3repro.analysis.verdicts.publications import shipped_publications
from k3repro.core.errors import BadInput
from k3repro.core.identity import recipe_parts
from k3repro.engines.base import Rank, example_placement
from k3repro.engines.registry import engine_kind
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.plan.commands import launch_additions
from k3repro.tasks.provision.engine import provision_engine
from k3repro.tasks.serve.launch import on_dummy_weights
from k3repro.tasks.store.conclusions import judge_claims
from tests.doubles import k3_runs
from tests.doubles.short_runs import short_run

K3 = ["vllm-mi355x", "vllm-b300"]
SPECULATION = "arms.ngram.flags.speculative-config"


def launch(recipe, arm, number=0):
    placement = example_placement(recipe, [Path("/target"), Path("/draft")], "10.0.0.1")
    return recipe, arm, placement, Rank(number, 30000, "eth0", "10.0.0.2")


def flags_of(recipe, arm, number=0):
    return engine_kind(recipe.environment).flags(*launch(recipe, arm, number))


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        (f"{SPECULATION}.rejection_sample_method=synthetic", "fake the acceptance"),
        (f"{SPECULATION}.rejection-sample-method=synthetic", "fake the acceptance"),
        (f"{SPECULATION}.model=other/draft", "use draft"),
        (f"{SPECULATION}=ngram", "names its `method`"),
        ("server.flags.spec-method=ngram", "`method` in speculative-config"),
        ("server.env.VLLM_MOE_ROUTING_SIMULATION_STRATEGY=uniform_random", "fake the experts"),
        ("server.host=0.0.0.0", "must be loopback"),
        ("server.flags.tp-size=2", "tensor-parallel-size"),
        ("arms.ngram.fixes=[top-k-renorm]", "patch another engine"),
        ("workloads.sweep.concurrency=[17]", "need max-num-seqs of 17"),
        ("workloads.sweep.input_tokens=2033", "need room for 2,049"),
    ],
)
def test_what_must_not_be_measured_is_refused(override, cause):
    with pytest.raises(BadInput, match=cause):
        load_recipe("cpu-vllm", [override])


def test_the_topology_follows_vllms_own_flags():
    sizes = "{tensor-parallel-size: 4, data-parallel-size: 2, enable-expert-parallel: true}"
    recipe = load_recipe("vllm-b300", [f"server.flags={sizes}"])
    tuned = recipe.topology("tuned")
    assert (tuned.gpus, tuned.sizes["ep-size"], tuned.request_cap) == (8, 8, 256)
    assert (tuned.speculation, recipe.scoring_arm) == ("dspark", "baseline")


def test_the_draft_goes_into_the_speculative_arm_alone():
    recipe = load_recipe("vllm-b300")
    tuned, baseline = flags_of(recipe, "tuned"), flags_of(recipe, "baseline")
    speculation = json.loads(tuned["speculative-config"])
    assert (speculation["model"].rpartition("/")[2], speculation["method"]) == ("draft", "dspark")
    assert {"speculative-config", "per-request-spec-decode-metrics"} == tuned.keys() - baseline


def test_only_the_first_node_serves_and_only_on_loopback():
    recipe = load_recipe("vllm-b300", ["nodes=2"])
    first, second = (flags_of(recipe, "baseline", number) for number in (0, 1))
    assert (first["host"], first["master-addr"], "headless" in first) == (
        "127.0.0.1",
        "10.0.0.1",
        False,
    )
    assert (second["headless"], second["node-rank"], "port" in second) == (True, 1, False)


@pytest.mark.parametrize("overrides", [[], ["nodes=2", "checks.logits.top_k=30"]])
def test_whatever_is_added_to_a_launch_has_its_reason(overrides):
    added = {one.name for one in launch_additions(load_recipe("vllm-mi355x", overrides))}
    assert {"VLLM_SERVER_DEV_MODE", "VLLM_NO_USAGE_STATS"} <= added
    assert ("--max-logprobs" in added) == bool(overrides)


@pytest.mark.parametrize("name", K3)
def test_they_send_wafers_workloads_and_mark_each_settings_source(name):
    recipe, wafer = load_recipe(name), load_recipe("wafer-b300")

    def traffic(of):
        return {n: w.model_dump(exclude={"repeats", "sources"}) for n, w in of.workloads.items()}

    assert (traffic(recipe), recipe.checks) == (traffic(wafer), wafer.checks)
    for layer in (recipe.server, *recipe.arms.values()):
        assert {*layer.flags, *layer.env} <= layer.sources.keys()
    assert recipe.environment.digest is None


def on_vllm(run):
    """With the flags that make its arms what the claims are about."""
    recipe = load_recipe("vllm-mi355x").model_copy(update={"workloads": run.recipe.workloads})
    return run.model_copy(update={"recipe": recipe, "fixes": ()})


def test_two_engines_never_share_a_series():
    sglang, machine = load_recipe("cpu-smoke"), short_run().machine
    other = sglang.environment.model_copy(update={"engine": "vllm"})
    vllm = sglang.model_copy(update={"environment": other})
    assert recipe_parts(vllm, machine) == recipe_parts(sglang, machine) | {"engine_kind": "vllm"}


def test_a_run_on_another_engine_speaks_only_if_named_and_never_displaces(home):
    own, newer = short_run(), on_vllm(short_run(day=1))

    def on_peak(found):
        return next(one for one in found if one.claim == "mi355x-peak")

    k3_runs.store(home, newer)
    unnamed = on_peak(judge_claims(home, [], [], 0.1, False))
    assert unnamed.verdict == "not_comparable" and newer.run_id in unnamed.reason
    named = on_peak(judge_claims(home, [newer.run_id], [], 0.1, False))
    assert named.measured and "it ran on vllm, and the claim is about sglang" in named.reason
    assert on_peak(own_verdicts(newer, shipped_publications())) == named
    for any_engine in (False, True):
        both = verdicts([own, newer], shipped_publications(), any_engine=any_engine)
        assert on_peak(both).run_id == own.run_id


def test_a_cost_names_an_engine_that_is_not_the_default():
    runs = [short_run(), on_vllm(short_run(day=1))]
    offers = [offer for run in runs for offer in measured_offers(run, CostTarget())]
    labels = {"tuned", "baseline", "tuned on vllm", "baseline on vllm"}
    assert {offer.arm_label for offer in offers} == labels


@pytest.mark.engine
@pytest.mark.ci
def test_vllm_parses_their_flags_and_refuses_planted_ones(user_cache):
    engine = provision_engine(load_recipe("cpu-vllm").environment)
    recipes = [load_recipe(name) for name in K3]
    recipes += [on_dummy_weights(recipes[1], "tuned"), load_recipe(K3[1], ["nodes=2"])]
    planted = "server.flags={max-num-seq: 4, dtype: fp3}"
    kind = engine_kind(engine.environment)
    each = [kind.arguments(*launch(recipe, arm)) for recipe in recipes for arm in recipe.arms]
    each.append(kind.arguments(*launch(recipes[-1], "tuned", number=1)))
    each.append(kind.arguments(*launch(load_recipe(K3[0], [planted]), "baseline")))

    *answers, refused = engine.call(
        kind.flags_job, "Parsing", each=each, resolve=False, on_cpu=True
    )

    assert [answer["problems"] for answer in answers] == [[]] * 9
    wrong_value, unknown = sorted(refused["problems"])
    assert wrong_value.startswith("--dtype: invalid choice")
    assert unknown.startswith(
        "--max-num-seq: this vLLM has no such flag; did you mean --max-num-seqs"
    )
