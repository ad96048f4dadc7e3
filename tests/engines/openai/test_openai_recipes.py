import pytest

from k3repro import api as k3
from k3repro.analysis.verdicts.judging import own_verdicts
from k3repro.analysis.verdicts.publications import shipped_publications
from k3repro.cli.plan_answer import answer_lines
from k3repro.core.abilities import Abilities
from k3repro.core.errors import BadInput
from k3repro.core.identity import identify
from k3repro.core.records import MachineRecord
from k3repro.environments.loading.loader import load_recipe, with_overrides
from k3repro.tasks.doctor.preflight import examine_machine
from k3repro.tasks.plan.plan import make_plan
from tests.doubles.hosted_api import serving
from tests.doubles.k3_runs import store
from tests.doubles.short_runs import short_run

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
    assert load_recipe("wafer-mi355x", ["server.flags.tp-size=4", OPENAI]) == recipe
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


def served_by(owner, *overrides, **options):
    run = short_run(**options)
    stated = ("server.gpus=8", "arms.tuned.flags.speculation=dspark", *overrides)
    recipe = with_overrides(run.recipe, ["arms.baseline=null", OPENAI, *stated])
    able = Abilities(model="k3", owner=owner, token_ids=False, text=True, chat=True)
    recipe = recipe.model_copy(
        update={"server": recipe.server.model_copy(update={"abilities": able})}
    )
    machine, cells = (
        MachineRecord(accelerator="MI355X"),
        [c for c in run.cells if c.key.arm == "tuned"],
    )
    identity = identify(recipe, machine, run.engine, run.weights)
    update = {"recipe": recipe, "machine": machine, "cells": tuple(cells), "identity": identity}
    return run.model_copy(update=update)


def test_servers_are_told_apart_by_owner_name_and_gpus(home):
    runs = [
        served_by("atom"),
        served_by("other", seed=1),
        served_by("atom", "name=mine", seed=2),
        served_by("atom", "server.gpus=16", seed=3),
    ]
    for run in runs:
        store(home, run)
    assert len({run.identity.series for run in runs}) == 4
    assert set(k3.query("across_engines").run_id) == {run.run_id for run in runs}


def test_a_named_run_gets_a_verdict_that_says_what_it_rests_on():
    def peak(run):
        return next(
            v for v in own_verdicts(run, shipped_publications()) if v.claim == "mi355x-peak"
        )

    verdict = peak(served_by("atom"))
    assert verdict.measured and "on MI355X, it ran on openai" in verdict.reason
    assert "arm tuned is not stated" in verdict.reason and "inexact in: text" in verdict.reason
    assert peak(served_by("atom", "server.gpus=null")).verdict == "not_comparable"
