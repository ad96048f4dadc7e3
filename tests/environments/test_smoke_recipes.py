"""The recipes for one GPU, and the launches of a shakedown, as far as they show without a GPU."""

import pytest

from k3repro.core.errors import BadInput
from k3repro.core.records import GpuRecord
from k3repro.core.reference import Setup
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.check.limits import limits_for
from k3repro.tasks.doctor.gpu_fit import gpu_findings
from k3repro.tasks.serve.launch import on_dummy_weights
from tests.doubles.fake_engine import toy_reference
from tests.environments.test_wafer_recipes import CURRENT, ask, launch_arguments

SMOKE = {"rocm-smoke": "wafer-mi355x", "cuda-smoke": "wafer-b300"}


@pytest.mark.parametrize(("smoke", "wafer"), SMOKE.items())
def test_it_has_the_image_of_its_wafer_recipe(smoke, wafer):
    assert load_recipe(smoke).environment == load_recipe(wafer).environment


@pytest.mark.parametrize(
    ("name", "hardware"),
    [("rocm-smoke", h) for h in ("mi355x", "mi350x")]
    + [("cuda-smoke", h) for h in ("h100", "h200", "b200", "b300")],
)
def test_it_takes_one_of_any_gpu_that_the_image_is_built_for(name, hardware):
    recipe = load_recipe(name, [f"hardware={hardware}"])
    gpu = GpuRecord(name=recipe.hardware.accelerator, memory_gib=recipe.hardware.memory_gib)

    def problems(count):
        return [f.topic for f in gpu_findings(recipe, [gpu] * count) if f.outcome == "problem"]

    assert problems(1) == []
    assert problems(8) == ["GPU count"]


def test_a_gpu_that_the_image_lacks_kernels_for_is_refused():
    with pytest.raises(BadInput, match="gfx950"):
        load_recipe("rocm-smoke", ["hardware=mi300x"])


@pytest.mark.parametrize("name", SMOKE)
def test_bfloat16_is_not_held_to_the_limit_of_float32(name):
    recipe = load_recipe(name)
    served = Setup(dtype=recipe.settings("baseline").flags["dtype"])
    reference = toy_reference().model_copy(update={"setup": Setup(dtype="float32")})
    assert limits_for(recipe.checks.logits, "prefill", served, reference).source == "ceiling"


@pytest.mark.parametrize("name", CURRENT)
@pytest.mark.parametrize("arm", ["tuned", "baseline"])
def test_a_shakedown_changes_only_how_weights_are_loaded(name, arm):
    recipe = load_recipe(name, ["server.flags.speculative-draft-load-format=safetensors"])
    real, dummy = recipe.settings(arm), on_dummy_weights(recipe, arm).settings(arm)
    loading = ("speculative-draft-load-format", "model-loader-extra-config")
    kept = {flag: value for flag, value in real.flags.items() if flag not in loading}
    assert (dummy.flags, dummy.env) == (kept | {"load-format": "dummy"}, real.env)


@pytest.mark.engine
@pytest.mark.parametrize("release", ["0.5.17", "0.5.23"])
@pytest.mark.ci
def test_sglang_parses_their_flags_and_those_of_a_shakedown(user_cache, release):
    launches = {name: launch_arguments(load_recipe(name), "baseline") for name in SMOKE}
    for name in CURRENT:
        launches[name] = launch_arguments(on_dummy_weights(load_recipe(name), "tuned"), "tuned")
    on_cpu = load_recipe("cpu-smoke", [f"environment=cpu-sglang-{release}"])

    answers = ask(on_cpu, launches, resolve=False)

    assert answers == {name: {"problems": [], "gpus": None} for name in launches}
