"""The manual covers what exists."""

import re

import pytest

from k3repro.cli.main import cli
from k3repro.core import specs
from k3repro.environments.loading.loader import load_recipe
from k3repro.expectations.runner import SUITES
from k3repro.warehouse import database
from k3repro.warehouse.query import query
from k3repro.warehouse.saved import saved_queries
from tests.project.examples import PAGES
from tests.support import ROOT


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def missing(names, text):
    return [name for name in names if f"`{name}`" not in text]


def row(text, start):
    return next(line for line in text.splitlines() if line.startswith(f"| `{start}"))


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


COMMANDS = dict(commands(cli))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option(name):
    options = {word for option in COMMANDS[name].params for word in option.opts}
    described = row(page("commands"), f"k3repro {name}")
    assert [o for o in options - {"--json"} if o.startswith("--") and o not in described] == []


def test_every_recipe_key():
    classes = [c for c in vars(specs).values() if isinstance(c, type) and issubclass(c, specs.Spec)]
    keys = {key for spec in classes if spec is not specs.CellKey for key in spec.model_fields}
    assert missing(keys, page("recipes")) == []


def test_the_example_recipe_loads(tmp_path):
    (tmp_path / "mine.yaml").write_text(re.search(r"```yaml\n(.*?)```", page("recipes"), re.S)[1])
    assert load_recipe(str(tmp_path / "mine.yaml")).arm_order == ["small-chunks", "baseline"]


def test_every_gate_view_column_and_saved_query(home):
    assert missing([path.stem for path in SUITES.iterdir()], page("measurement")) == []
    assert missing(saved_queries(), page("storage")) == []
    database.update(home)
    for (view,) in query(home, "SHOW TABLES").rows:
        assert missing(query(home, f"FROM {view}").columns, row(page("storage"), f"{view}`")) == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", path.read_text())
    assert [target for target in targets if not (path.parent / target).exists()] == []
