"""A fingerprint holds the plugin's packages that a run's servers load from, and no others."""

import ast
import shutil
from types import SimpleNamespace

import pytest

from k3repro.core.identity import identify
from k3repro.engines.sglang.plugin import loaded_files
from k3repro.environments.loading.loader import load_recipe
from k3repro.runtimes import plugin
from k3repro.tasks.provision.engine import served_record
from tests.doubles import records

ENGINE = plugin.ROOT / "engine"
RECIPES = {name: load_recipe(name) for name in ("wafer-mi355x", "wafer-b300", "cpu-smoke")}


def identities():
    engine = SimpleNamespace(plugin=plugin.stage_plugin(), built=records.ENGINE)
    return {
        name: identify(recipe, records.MACHINE, served_record(recipe, engine), records.WEIGHTS)
        for name, recipe in RECIPES.items()
    }


@pytest.mark.parametrize(
    ("edited", "changed"),
    [
        ("cpu/stand_ins.py", {"cpu-smoke"}),
        ("cpu/models/kimi_k3.py", {"cpu-smoke"}),
        ("fixes/mla_head_pad/routing.py", {"wafer-mi355x"}),
        ("fixes/top_k_renorm/renorm.py", {"wafer-mi355x"}),
        ("plugin.py", {*RECIPES}),
        ("fixes/base.py", {*RECIPES}),
        ("inventory.py", set()),
        ("k3_mini/forward.py", set()),
    ],
)
def test_an_edit_changes_only_the_runs_that_load_it(edited, changed, tmp_path, monkeypatch):
    before = identities()
    with (shutil.copytree(ENGINE, tmp_path / "engine") / edited).open("a") as file:
        file.write("EDITED = True\n")
    monkeypatch.setattr(plugin, "ROOT", tmp_path)
    after = identities()
    assert {name for name in RECIPES if before[name] != after[name]} == changed
    assert all(before[name].series == after[name].series for name in RECIPES)


@pytest.mark.parametrize("name", [*RECIPES, "cpu-rehearsal"])
def test_the_hashed_files_import_no_other(name):
    hashed = {path for pattern in loaded_files(load_recipe(name)) for path in ENGINE.glob(pattern)}
    imported = set()
    for path in hashed:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for one in (module, *(module / alias.name for alias in node.names)):
                    imported |= {one.with_suffix(".py"), one / "__init__.py"}
    assert len(imported) > 2
    assert {path for path in imported if path.exists()} <= hashed
