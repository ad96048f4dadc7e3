"""`mla-head-pad` against real releases of SGLang. The engine's side is in `tests/in_engine`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.provision.engine import provision_engine

pytestmark = [pytest.mark.engine, pytest.mark.ci]

TESTS = Path(__file__).parents[1]
DSPARK = {"speculative-algorithm": "DSPARK"}
ASSERTS = "needed: AiterAttnBackend asserts on"
# The changes to K3's flags and to its config, and how the verdict begins.
ARMS = {
    "K3": ({}, {}, f"{ASSERTS} 12 heads"),
    "speculative": (DSPARK | {"speculative-attention-mode": "decode"}, {}, f"{ASSERTS} 12 heads"),
    "data parallel": ({"enable-dp-attention": True, "dp-size": 2}, {}, f"{ASSERTS} 24 heads"),
    "48 heads": ({"tp-size": 2}, {}, "needed: a prefill with 48 heads reaches the FP8 kernel unpadded"),
    "16 heads": ({}, {"num_attention_heads": 128}, "not_applicable: AITER accepts 16"),
    "no MLA": ({}, {"kv_lora_rank": None}, "not_applicable: the model has no MLA"),
    "on Triton": ({"prefill-attention-backend": None}, {}, "not_applicable: the flags"),
    "too many heads": ({"tp-size": 1}, {"num_attention_heads": 130}, "Refusal: AITER takes at most 128"),
    "another latent": ({}, {"kv_lora_rank": 256}, "Refusal: AITER's kernel needs kv_lora_rank 512"),
    "decode on AITER": ({"attention-backend": "aiter"}, {}, "Refusal: only prefill is padded"),
    "verify on AITER": (DSPARK, {}, "Refusal: verifying drafts is not padded"),
    "FP8 cache": ({"kv-cache-dtype": "fp8_e4m3"}, {}, "Refusal: AITER's kernel reads BF16"),
    "sharded cache": ({"dcp-size": 8}, {}, "Refusal: AITER's kernel needs a request's whole cache"),
}  # fmt: skip
# A rank's heads, each request's new tokens in each batch, and the heads that the kernel must get.
PREFILLS = {
    "ragged": (12, [[37, 1, 90]], 16),
    "cached prefix": (12, [[64, 7], [5, 1, 20]], 16),
    "chunked": (12, [[32], [32], [32], [3]], 16),
    "6 heads": (6, [[9, 4], [3, 8]], 16),
    "24 heads": (24, [[9, 4], [3, 8]], 128),
}
ACCEPTED = {"accepted": (16, [[9, 4]], None)}


@pytest.fixture(scope="module")
def answers():
    """Importing SGLang is most of the cost, so each release runs once."""
    return {}


@pytest.fixture
def ask(user_cache, tmp_path, answers):
    def run(release, **arguments):
        if release not in answers:
            recipe = load_recipe("cpu-smoke", [f"environment=cpu-sglang-{release}"])
            engine = provision_engine(recipe.environment)
            request, answer = tmp_path / "in.json", tmp_path / "out.json"
            request.write_text(json.dumps({"release": release, **arguments}))
            env = {**recipe.environment.env, "TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"}
            command = engine.command(
                "head_pad_verdicts", [str(request), str(answer)], env, name="test"
            )
            path = [command.env["PYTHONPATH"], str(TESTS / "in_engine"), str(TESTS / "doubles")]
            env = {**command.inherited, **command.env, "PYTHONPATH": os.pathsep.join(path)}
            ended = subprocess.run(
                command.argv, env=env, cwd=tmp_path, capture_output=True, text=True
            )
            answers[release] = ended, answer
        ended, answer = answers[release]
        assert ended.returncode == 0, ended.stderr[-4000:]
        return json.loads(answer.read_text())

    return run


@pytest.fixture
def old(ask):
    arms = {name: case[:2] for name, case in ARMS.items()}
    prefills = {name: case[:2] for name, case in (PREFILLS | ACCEPTED).items()}
    return ask("0.5.17", arms=arms, prefills=prefills)


@pytest.fixture
def current(ask):
    return ask("0.5.23")


def test_twelve_heads_fail_without_the_fix(old):
    assert old["unpatched"].startswith("AssertionError: Aiter MLA supports num_head")
    assert old["self-test unpatched"].startswith("Refusal: the padded prefill failed")


def test_padding_alone_would_meet_the_concat_kernel_or_the_missing_rope(old):
    assert "power of 2" in old["MHA for AITER"]
    assert "no attribute 'cos_cache'" in old["MLA for AITER"]


@pytest.mark.parametrize("name", PREFILLS)
def test_a_padded_layer_matches_unpadded_attention(old, name):
    _, batches, kernel_heads = PREFILLS[name]
    assert old[name] == {
        "error": pytest.approx(0, abs=0.02),
        "calls": len(batches),
        "kernels": [["mla_prefill_fwd", kernel_heads]] * len(batches),
        "planned": False,
        "padding": 0,
    }


def test_an_accepted_head_count_keeps_sglangs_own_kernel(old):
    assert old["accepted"]["kernels"] == [["mla_prefill_ps_asm_fwd", 16]]
    assert old["accepted"]["calls"] == 0


@pytest.mark.parametrize("name", ARMS)
def test_the_probe_judges_an_arm(old, name):
    assert old[name].startswith(ARMS[name][2])


def test_without_aiter_there_is_nothing_to_mend(old):
    assert old["no AITER"] == "not_applicable: AMD's AITER is not installed"


def test_apply_leaves_the_import_that_initialises_a_gpu_for_later(old):
    assert old["apply imports the backend"] is False


@pytest.mark.parametrize("mode", ["DECODE", "TARGET_VERIFY", "DRAFT_EXTEND_V2"])
def test_other_modes_fail_loudly(old, mode):
    assert old[mode].startswith("Refusal: mla-head-pad pads only absorbed prefill")
    assert f"was asked for {mode};" in old[f"{mode} metadata"]


@pytest.mark.parametrize("path", ["expanded form", "graph state", "graph metadata", "FP8 runner"])
def test_other_paths_fail_loudly(old, path):
    assert old[path].startswith("Refusal: mla-head-pad")


def test_unrecognised_code_is_refused_and_left_alone(old):
    refusal, patched = old["another kernel"]
    assert refusal.startswith("Refusal: unrecognised SGLang")
    assert refusal.endswith("lacks mla_prefill_fwd")
    assert not patched
    assert (
        old["another assertion"]
        == "Refusal: the unpatched prefill failed with AssertionError: other"
    )


def test_a_near_relative_is_patched(old):
    assert old["reworded"] == [None, True]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("the last 12 heads", "from plain attention"),
        ("cut as if packed", "from plain attention"),
        ("one NaN", "from plain attention"),
        ("no routing", "not Triton's absorbed form"),
    ],
)
def test_the_self_test_catches(old, fault, reason):
    assert old["no fault"] is None
    assert old[fault].startswith("Refusal: ")
    assert old[fault].endswith(reason)


def test_the_current_release_is_upstream(current):
    assert (
        current["as released"]
        == "upstream: a prefill with 12 heads ran mla_prefill_ps_asm_fwd with 16"
    )
    assert current["unchanged"]


def test_a_kernel_that_runs_wrongly_is_not_upstream(current):
    assert current["padded wrongly"].startswith(
        "Refusal: SGLang's own prefill with 12 heads is off"
    )


def test_a_release_that_falls_back_is_mended(current):
    assert current["falls back"].startswith("needed: a prefill with 12 heads goes to flash_attn")
    assert current["mended"] is None
