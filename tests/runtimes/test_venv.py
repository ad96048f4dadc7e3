import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from k3repro.core.errors import InfrastructureError
from k3repro.environments.loading.loader import load_recipe
from k3repro.machines.nodes import Node
from k3repro.runtimes.engine import inspect_engine
from k3repro.runtimes.venv import VenvRuntime
from k3repro.tasks.provision.engine import provision_engine, require_locked
from tests.doubles.fake_engine import write_wheel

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
    assert (half.folder / "bin" / "python").exists() and not half.is_installed(Node())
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
