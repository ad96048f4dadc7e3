"""A recipe that is moved to another model or GPU keeps no claim about the old one."""

import pytest

from k3repro.environments.loading.loader import load_recipe, with_overrides
from k3repro.tasks.run.order import read_order

WAFER = load_recipe("wafer-b300")
SPEEDS = "{stream_tok_s: 5, peak_tok_s: 50, peak_concurrency: 8, prefill_tok_s: 500}"


def claims(recipe):
    marks = recipe.model_dump_json().count('"wafer"')
    return recipe.description, recipe.expected.plain, recipe.expected.speculative, marks


@pytest.fixture
def extending(tmp_path):
    def load(text, *overrides):
        (tmp_path / "mine.yaml").write_text(f"extends: wafer-b300\n{text}")
        return load_recipe(str(tmp_path / "mine.yaml"), overrides)

    return load


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("hardware", "h200"),
        ("nodes", "2"),
        ("hardware", "{accelerator: GB300}"),
        ("hardware", "{extends: b200}"),
        ("model", "{repo: someone/other}"),
        ("model", "{repo: someone/other, name: kimi-k3}"),
        ("model", "{name: other, path: /}"),
    ],
)
def test_another_model_or_gpu_inherits_no_claims(extending, tmp_path, key, value):
    (tmp_path / "fragment.yaml").write_text(f"{key}: {value}")
    for recipe in (
        load_recipe("wafer-b300", [f"{key}={value}"]),
        with_overrides(WAFER, [f"{key}={value}"]),
        extending(f"{key}: {value}"),
        extending("include: fragment.yaml"),
    ):
        assert claims(recipe) == ("", None, None, 0)
        assert recipe.server.sources["trust-remote-code"] == "upstream"
        assert recipe.settings("tuned") == WAFER.settings("tuned")


@pytest.mark.parametrize(
    "override",
    [
        "model.path=/",
        "model.revision=main",
        "model.name=k3",
        "hardware.memory_gib=260",
        "hardware=b300",
    ],
)
def test_the_same_model_and_gpu_keep_them(override):
    *kept, marks = claims(WAFER)
    # The one mark that goes is that of the key which was set.
    assert claims(load_recipe("wafer-b300", [override])) == (*kept, marks - 1)


def test_what_is_written_for_the_new_gpu_stays(extending):
    own = ["description=Mine", f"expected.plain={SPEEDS}"]
    for recipe in (
        load_recipe("wafer-b300", [*own, "hardware=h200"]),
        load_recipe("wafer-b300", ["hardware=h200", *own]),
        extending(f"hardware: h200\ndescription: Mine\nexpected: {{plain: {SPEEDS}}}"),
    ):
        assert (recipe.description, recipe.expected.plain.peak_tok_s) == ("Mine", 50)
        assert recipe.expected.speculative is None


def test_one_changed_speed_still_loads():
    recipe = load_recipe("wafer-b300", ["hardware=h200", "expected.plain.peak_tok_s=700"])
    assert recipe.expected.plain == WAFER.expected.plain.model_copy(update={"peak_tok_s": 700})


def test_a_budget_needs_no_speeds(home):
    assert read_order("wafer-mi355x", ["hardware=mi350x"], budget="5h").recipe.budget_s == 18_000


def test_a_stored_recipe_is_resumed_as_it_was():
    moved = load_recipe("wafer-mi355x", ["hardware=mi350x", "description=Mine"])
    assert with_overrides(moved, ["hardware=mi350x"]) == moved


def test_another_number_of_gpus_inherits_no_claims():
    assert claims(load_recipe("wafer-mi355x", ["server.flags.tp-size=4"])) == ("", None, None, 0)
