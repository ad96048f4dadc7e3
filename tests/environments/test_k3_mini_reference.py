"""The plain forward pass that is the small K3's reference, run by the real engine."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from k3repro.environments.loading.loader import load_recipe
from tests.conftest import USER_CACHE
from tests.real_engines import provision_with_reference

pytestmark = [pytest.mark.engine, pytest.mark.ci]

MEASUREMENTS = Path(__file__).parents[1] / "in_engine" / "k3_mini_measurements.py"
TEXT = "Zürich, 北京\t\x00\x7f \u00ad ok .\n"
# Ten times what the logit check allows.
NOTICEABLE = 0.01


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """Importing torch is slow, so one process measures everything."""
    recipe, folder = load_recipe("cpu-k3-mini"), tmp_path_factory.mktemp("k3-mini")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("K3REPRO_CACHE", str(USER_CACHE))
        engine, weights, reference = provision_with_reference(recipe)
        command = engine.command(MEASUREMENTS.stem, ["in.json", "out.json"], {}, name="measure")
    sequences = [probe.token_ids for probe in reference.probes]
    request = {
        "folder": weights.path,
        "seed": recipe.model.seed,
        "sequences": sequences,
        "text": TEXT,
    }
    (folder / "in.json").write_text(json.dumps(request))
    path = {"PYTHONPATH": f"{engine.plugin.folder}:{MEASUREMENTS.parent}"}
    env = {**command.inherited, **command.env, **path, "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run(command.argv, cwd=folder, env=env, check=True)
    return SimpleNamespace(
        reference=reference,
        config=json.loads(Path(weights.path, "config.json").read_text()),
        **json.loads((folder / "out.json").read_text()),
    )


def test_without_k3s_features_it_is_transformers_kimi_linear(found):
    assert found.kimi_linear["unmatched"] == []
    assert found.kimi_linear["distance"] < 1e-4


@pytest.mark.parametrize(
    "feature",
    [
        "attention residuals",
        "latent MoE",
        "SiTU",
        "MLA output gate",
        "full-rank KDA gate",
        "bounded decay",
        "latent norm",
        "SiTU's linear cap",
        "routed scaling",
        "renormalised shares",
    ],
)
def test_switching_a_feature_off_changes_the_logits(found, feature):
    assert found.switched_off[feature] > NOTICEABLE


def test_every_tensor_that_k3_reads_matters(found):
    idle = {name for name, distance in found.zeroed.items() if distance < NOTICEABLE}
    # The first layer has only the embedding to attend to.
    assert idle == {f"model.layers.0.self_attention_res_{part}.weight" for part in ("norm", "proj")}


def test_rounding_cannot_change_which_experts_the_probes_get(found):
    assert found.routing_lead > 1e-4


def test_transformers_reads_the_tokenizer_as_one_token_a_byte(found):
    assert found.tokenizer == {
        "ids": list(TEXT.encode()),
        "text": TEXT,
        "silent_ids": [],
        "eos": found.config["eos_token_id"],
    }


def test_the_reference_is_short_crosses_a_chunk_and_names_its_method(found):
    prompts = [probe.prompt_tokens for probe in found.reference.probes]
    assert max(prompts) > 64
    assert min(prompts) > 16
    assert sum(prompts) < 160
    assert "plain K3 forward pass" in found.reference.method


def test_its_continuations_are_greedy_and_varied(found):
    for probe in found.reference.probes:
        continuation = probe.positions[probe.prompt_tokens - 1 :]
        assert all(position.token_id == position.top_ids[0] for position in continuation)
        assert len({position.token_id for position in continuation}) > len(continuation) / 2
