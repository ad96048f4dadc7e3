import pytest

from k3repro.cli.plan_answer import answer_lines
from k3repro.core.errors import BadInput
from k3repro.environments.loading.loader import load_recipe, with_overrides
from k3repro.tasks.doctor.preflight import examine_machine
from k3repro.tasks.plan.plan import make_plan
from tests.doubles.hosted_api import serving

OPENAI = "environment.engine=openai"


def test_another_engines_launch_is_not_inherited_and_the_owners_word_is_kept():
    recipe = load_recipe("wafer-mi355x", [OPENAI, "server.flags.tp-size=4"])
    assert [*recipe.arms] == ["endpoint"] and recipe.draft is None and not recipe.description
    assert recipe.settings("endpoint").model_dump(include={"flags", "env"}) == {
        "flags": {"tp-size": 4},
        "env": {},
    }
    assert recipe.workloads.keys() == load_recipe("wafer-mi355x").workloads.keys()
    assert with_overrides(recipe, []) == recipe
    assert [*load_recipe("cpu-smoke", [OPENAI]).arms] == ["baseline"]


def test_a_file_need_name_no_software_hardware_or_arm(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(
        "model: kimi-k3\nenvironment: {engine: openai}\nhardware: {accelerator: Acme}\n"
        "workloads: {w: {input_tokens: 99, output_tokens: 9, concurrency: 1}}\n"
    )
    recipe = load_recipe(str(path))
    assert (recipe.hardware.accelerator, [*recipe.arms]) == ("Acme", ["endpoint"])
    with pytest.raises(BadInput, match="give its URL to `run --endpoint`"):
        examine_machine(recipe)


@pytest.mark.parametrize(
    ("recipe", "override", "words"),
    [
        ("openai-k3", "arms.other={}", "is one arm"),
        ("openai-k3", "checks.accuracy.floor=null", "it takes a `floor`"),
        ("openai-k3", "server.flags.spec-decode-acceptance-length=4", "fake the acceptance"),
        ("cpu-smoke", "environment=openai", "no software to compute it with"),
        ("cpu-smoke", "server.model=x", "only for `engine: openai`"),
        ("cpu-smoke", "hardware=api", "a vendor that is unknown"),
        ("cpu-smoke", "server.flags.max-running-requests=0", "but server.flags.max-running"),
    ],
)
def test_what_cannot_work_is_refused(recipe, override, words):
    with pytest.raises(BadInput, match=words):
        load_recipe(recipe, [override])


def test_a_plan_prices_its_tokens():
    plan = make_plan(load_recipe("openai-k3"), ["API=3/15"])
    tokens, answer = plan.answer.tokens, plan.answer
    assert answer.cost == pytest.approx((3 * tokens.input_tokens + 15 * tokens.output_tokens) / 1e6)
    assert answer.cost < answer.cost_range[1] and not plan.arms[0].commands
    assert f"{tokens.input_tokens:,} in" in "".join(answer_lines(plan, answer))
    assert make_plan(load_recipe("wafer-b300")).answer.tokens is None


def test_the_doctor_names_the_option_and_then_what_the_server_lacks(toy):
    def said(*overrides):
        findings = examine_machine(load_recipe(str(toy), overrides)).findings
        return "\n".join(f"{one.outcome}: {one.detail}" for one in findings)

    with serving() as api:
        assert f"add --set {OPENAI}" in said(f"server.endpoint={api.url}")
        text = said(f"server.endpoint={api.url}", OPENAI)
    assert "problem" not in text and "it refuses continuous_usage_stats" in text
    assert "none is made: the server takes no prompt as token ids" in text
    assert "no cell will be trusted, unless" in text
