import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from k3repro.core.errors import BadInput, InfrastructureError
from k3repro.core.specs import Model
from k3repro.environments.loader import load_recipe
from k3repro.tasks.provision import weights
from k3repro.tasks.provision.engine import inspect_engine, provision_engine, require_locked
from k3repro.tasks.provision.venv import VenvRuntime
from tests.doubles.fake_engine import write_model, write_shard, write_wheel

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("K3REPRO_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def environment(toy):
    return load_recipe(str(toy)).environment


def builds(progress):
    return sum(line.startswith("Building the engine") for line in progress)


def test_runs_that_start_together_build_one_engine(environment, progress):
    with ThreadPoolExecutor(3) as pool:
        engines = list(pool.map(provision_engine, [environment] * 3))
    assert builds(progress) == 1
    record = inspect_engine(engines[0])
    assert record.installed == record.locked == {"sglang": "0.0.1", "torch": "0.0.2+cpu"}


def test_without_an_index_torch_comes_with_its_cuda_libraries(environment, monkeypatch, progress):
    monkeypatch.delenv("K3REPRO_TORCH_INDEX")
    record = inspect_engine(provision_engine(environment))
    assert record.installed == {"cuda-runtime": "1.0", "sglang": "0.0.1", "torch": "0.0.2"}
    assert record.differences == []
    assert any("K3REPRO_TORCH_INDEX" in line for line in progress)


def test_an_index_is_a_url(environment, fake_wheels, tmp_path, monkeypatch):
    page = shutil.copytree(fake_wheels / "torch-cpu", tmp_path / "simple" / "torch")
    links = (f'<a href="{wheel.name}">{wheel.name}</a>' for wheel in page.glob("*.whl"))
    (page / "index.html").write_text("".join(links))
    monkeypatch.setenv("K3REPRO_TORCH_INDEX", page.parent.as_uri())
    assert inspect_engine(provision_engine(environment)).installed["torch"] == "0.0.2+cpu"


def test_a_half_built_engine_is_never_used(environment, tmp_path, monkeypatch, progress):
    with monkeypatch.context() as patch:
        patch.setenv("UV_FIND_LINKS", str(tmp_path))
        with pytest.raises(InfrastructureError, match=r"could not be built.*sglang"):
            provision_engine(environment)
    half = VenvRuntime(environment)
    assert (half.folder / "bin" / "python").exists() and not half.is_built
    (half.folder / "debris").touch()
    assert inspect_engine(provision_engine(environment)).differences == []
    assert builds(progress) == 2
    assert not (half.folder / "debris").exists()


def test_a_difference_from_the_lock_is_refused(environment, tmp_path):
    engine = provision_engine(environment)
    write_wheel(tmp_path / "other", "sglang", "0.0.9", {})
    python = engine.runtime.folder / "bin" / "python"
    wheel = next((tmp_path / "other").iterdir())
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-p", python, wheel], check=True)
    with pytest.raises(InfrastructureError, match=r"sglang is 0\.0\.9, but the lock says 0\.0\.1"):
        require_locked(engine, inspect_engine(engine))


def test_weights_are_known_by_their_content_and_hashed_once(tmp_path, monkeypatch):
    here, there = write_model(tmp_path / "here"), write_model(tmp_path / "there")
    (there / "README.md").write_text("not a model file")
    first = weights.fetch_weights(Model(name="toy", path=str(here)))
    assert weights.fetch_weights(Model(name="toy", path=str(there))).sha256 == first.sha256
    with monkeypatch.context() as patch:
        patch.delattr(weights, "file_sha256")
        assert weights.fetch_weights(Model(name="toy", path=str(here))) == first
    write_shard(here / "model.safetensors", data=b"\1" * 8)
    assert weights.fetch_weights(Model(name="toy", path=str(here))).sha256 != first.sha256


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("config.json", r"config\.json: No such file"),
        ("model.safetensors", r"no \.safetensors"),
        ("tokenizer.json", "no tokenizer"),
    ],
)
def test_a_folder_that_is_no_model(tmp_path, lost, message):
    (write_model(tmp_path / "model") / lost).unlink()
    with pytest.raises(BadInput, match=message):
        weights.fetch_weights(Model(name="toy", path=str(tmp_path / "model")))


@pytest.mark.engine
def test_a_branch_is_recorded_as_its_commit(user_cache):
    pinned = load_recipe("cpu-smoke").model
    record = weights.fetch_weights(pinned.model_copy(update={"revision": "main"}))
    assert len(record.revision) == 40
    assert (Path(record.path) / "model.safetensors").is_file()


def test_another_model_cannot_run_under_a_shipped_name(tmp_path):
    folder = write_model(tmp_path / "model")
    with pytest.raises(BadInput, match=r"does not hold smollm2-135m-instruct \(hidden_size: 576"):
        weights.fetch_weights(load_recipe("cpu-smoke", [f"model.path={folder}"]).model)
    named = load_recipe("cpu-smoke", [f"model={{name: toy, path: {folder}}}"]).model
    assert weights.fetch_weights(named).vocab_size == 1000
