"""Generated models. Their job needs only NumPy, so this interpreter serves as the engine."""

import sys
from pathlib import Path

import pytest

from k3repro.core.errors import BadInput
from k3repro.core.specs import Environment, Model
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.doctor.supplies import supply_findings
from k3repro.tasks.provision.engine import describe_engine
from k3repro.tasks.provision.locking import pins_of
from k3repro.weights import hub_cache, model_files
from k3repro.weights.generated import generate_models

pytestmark = pytest.mark.slow

CONFIG = {"vocab_size": 260, "hidden_size": 8, "num_hidden_layers": 0}


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setenv("K3REPRO_CACHE", str(tmp_path / "cache"))
    return describe_engine(
        Environment(name="here", runtime="host", vendor="cpu", interpreter=sys.executable)
    )


def recipe_of(**changes):
    model = Model(**{"name": "tiny", "generator": "k3-mini", "config": CONFIG} | changes)
    return load_recipe("cpu-k3-mini").model_copy(update={"model": model})


def made(engine, **changes):
    recipe = recipe_of(**changes)
    generate_models(recipe, engine)
    return model_files.fetch_weights(recipe.model)


def test_a_seed_gives_the_same_bytes_everywhere(engine):
    assert made(engine).sha256 == "08c4b3016b9da45e614995f39e93ee2d088ac732e00f4f16f7467f558b442bb6"


@pytest.mark.parametrize("change", [{"seed": 1}, {"config": CONFIG | {"hidden_size": 16}}])
def test_another_seed_or_size_is_another_model(engine, change):
    first, second = made(engine), made(engine, **change)
    assert first.path != second.path
    assert first.sha256 != second.sha256


def test_it_is_made_once_and_again_when_damaged(engine, progress):
    first = made(engine)
    made(engine)
    assert sum(line.startswith("Generating") for line in progress) == 1
    shard = Path(first.path, "model.safetensors")
    shard.write_bytes(shard.read_bytes()[:-1])
    assert made(engine) == first


def test_it_can_be_planned_before_it_is_made(engine):
    recipe = recipe_of()
    planned = model_files.local_folder(recipe.model)
    assert model_files.bytes_to_fetch(recipe.model) == 0
    assert pins_of(recipe)["tiny"] == "generator k3-mini, seed 0"
    assert supply_findings(recipe, engine.nodes)[0].detail == "random, to be generated from seed 0"
    with pytest.raises(BadInput, match="k3repro prepare"):
        model_files.fetch_metadata(recipe.model)
    assert made(engine).path == str(planned)


def test_a_path_wins_over_the_generator(engine):
    first = made(engine)
    assert made(engine, seed=1, path=first.path) == first
    assert not model_files.local_folder(recipe_of(seed=1).model).exists()


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"vocab_size": 260}, "has no 'hidden_size'"),
        (CONFIG | {"vocab_size": 100}, "vocab_size must be at least 259"),
        (CONFIG | {"hidden_size": 0}, "unusable size"),
    ],
)
def test_an_unusable_configuration_is_refused_and_leaves_nothing(engine, config, complaint):
    with pytest.raises(BadInput, match=complaint):
        made(engine, config=config)
    assert not model_files.local_folder(recipe_of(config=config).model).exists()


def test_the_rehearsals_model_is_a_hub_snapshot_with_remote_code(engine):
    recipe = load_recipe("cpu-rehearsal", ["model.config.vocab_size=300"])
    generate_models(recipe.model_copy(update={"draft": None}), engine)
    folder = Path(model_files.fetch_weights(recipe.model).path)
    assert {path.resolve().parent for path in folder.iterdir()} == {folder.parents[1] / "blobs"}
    assert "from .encoding_tiny import" in (folder / "tokenization_tiny.py").read_text()
    assert hub_cache.folders_to_mount(folder) == [folder.parents[1]]
