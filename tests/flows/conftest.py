import os
import shutil

import pytest

from k3repro.environments.loading.loader import load_recipe
from k3repro.flows.reproduce import reproduce
from k3repro.flows.support.prefect_api import api_for_one_run, configured_url
from k3repro.flows.support.run_state import RunNotValid
from k3repro.runtimes import plugin
from k3repro.tasks.provision.engine import describe_engine, provision_engine
from tests.support import ROOT


@pytest.fixture(scope="module")
def _module_api():
    with api_for_one_run():
        yield configured_url()


@pytest.fixture
def prefect_api(_module_api, monkeypatch):
    """One Prefect server for a module's flows, in this process and in its children."""
    monkeypatch.setenv("PREFECT_API_URL", _module_api)


@pytest.fixture
def run_flow(prefect_api):
    """Runs the flow, and gives the record whatever its status."""

    def run(recipe, *overrides, resume=None):
        try:
            return reproduce(recipe and str(recipe), list(overrides), resume)
        except RunNotValid as outcome:
            return outcome.record

    return run


@pytest.fixture
def toy_built(toy, user_cache):
    """A worker knows nothing of the fake wheels, so their engine is built for it beforehand."""
    # The cache is shared with the tests that run beside this one, so it gets a name of its own.
    toy.write_text(toy.read_text().replace("name: fake,", f"name: fake-{os.getpid()},"))
    environment = load_recipe(str(toy)).environment
    folder = describe_engine(environment).runtime.folder
    shutil.rmtree(folder, ignore_errors=True)
    provision_engine(environment)
    yield toy
    shutil.rmtree(folder)


@pytest.fixture
def scripted_fixes(tmp_path, monkeypatch):
    """The real plugin, with `fake_fix` in the place of both fixes."""
    engine = shutil.copytree(plugin.ROOT / "engine", tmp_path / "scripted" / "engine")
    for package in ("top_k_renorm", "mla_head_pad"):
        shutil.rmtree(engine / "fixes" / package, ignore_errors=True)
        (engine / "fixes" / package).mkdir()
        shutil.copy(ROOT / "tests/doubles/fake_fix.py", engine / "fixes" / package / "__init__.py")
    monkeypatch.setattr(plugin, "ROOT", engine.parent)
