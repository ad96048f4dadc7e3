"""Code and SQL written for an earlier release still work."""

import pytest

from tests.project import outputs
from tests.project.interface import breaks, find, parameters
from tests.project.stored import FIXTURES


def released(what):
    lines = (FIXTURES / f"released-{what}.txt").read_text().splitlines()
    return [line.split() for line in lines]


def problems(name, old):
    try:
        return [f"{name}: {why}" for why in breaks(old, parameters(find(name)))]
    except (ImportError, AttributeError) as error:
        return [f"{name}: {error}"]


@pytest.mark.parametrize(("fixture", "count"), [("names", 500), ("names-a6e00db", 1576)])
def test_every_name_imports_and_takes_its_parameters(fixture, count):
    names = released(fixture)
    assert len(names) >= count
    assert [problem for name, *old in names for problem in problems(name, old)] == []


def test_a_name_that_a_module_passed_on_is_still_there():
    assert [name for (name,) in released("names-reexported") if find(name) is None] == []


@pytest.mark.parametrize(
    ("name", "old", "problem"),
    [
        ("k3repro.core.gone:x", "", "No module named"),
        ("k3repro.core.files:gone", "", "has no attribute 'gone'"),
        ("k3repro.core.files:write_atomically", "path data mode=", "mode is gone"),
        ("k3repro.core.files:write_atomically", "path", "data is new and required"),
        ("k3repro.core.files:write_atomically", "path data=", "data is now required"),
        ("k3repro.core.files:write_atomically", "data path", "data has moved"),
        ("k3repro.cli.results:show", "run * --json= --wide=", "--wide is gone"),
    ],
)
def test_a_break_is_noticed(name, old, problem):
    assert problem in problems(name, old.split())[0]


@pytest.mark.parametrize("fixture", ["columns", "columns-a6e00db"])
def test_views_and_saved_queries_begin_with_the_columns_that_they_had(fixture, home):
    found = {(kind, name): columns for kind, name, *columns in outputs.columns(home)}
    for kind, name, *columns in released(fixture):
        assert found[kind, name][: len(columns)] == columns, name


@pytest.mark.slow
def test_json_has_the_keys_that_it_had(home):
    found = {command: set(keys) for command, *keys in outputs.keys(home)}
    lost = {command: set(keys) - found[command] for command, *keys in released("keys-a6e00db")}
    assert lost == {command: set() for command in lost}


def test_a_recipe_stays_in_its_series(home):
    assert list(outputs.series(home)) == released("series-a6e00db")
