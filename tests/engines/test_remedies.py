"""Every remedy is applied as a user would, and the engine's command is read back."""

import functools
import shlex
from pathlib import Path

import pytest

from k3repro.engines.base import Rank, example_placement
from k3repro.engines.remedies import LaunchFailure, remedies_for
from k3repro.engines.sglang.command import server_arguments, server_env
from k3repro.engines.sglang.logs import known_failures
from k3repro.engines.sglang.memory.concerns import memory_concerns
from k3repro.engines.sglang.memory.plan import plan_memory
from k3repro.environments.loading.loader import load_recipe
from k3repro.machines.diagnosis import Diagnosis
from k3repro.machines.known_failures import Move

WAFER = ("wafer-mi355x", "wafer-b300", "wafer-b200", "wafer-mi355x-ablation")
FAILURES = {failure.name: failure for failure in known_failures()}
OUT_OF_MEMORY, NO_ROOM = "out of GPU memory", "no room for the caches"
SHARE = "mem-fraction-static"
SGLANG_DEFAULTS = {"chunked-prefill-size": 16_384, "dist-timeout": 1800}
# Failures share changes, and each is worked out only once.
ANY = "any"
CHANGES = {repr(change): change for failure in known_failures() for change in failure.changes}
FAILURES[ANY] = FAILURES[OUT_OF_MEMORY].model_copy(update={"changes": [*CHANGES.values()]})


@functools.cache
def load(name, *overrides):
    return load_recipe(name, overrides)


def remedies(failure, recipe, arm, line="unrecognized arguments: --reasoning-parser kimi_k3"):
    return remedies_for(Diagnosis(line, FAILURES[failure], line), recipe, arm)


def as_typed(remedy):
    words = shlex.split(str(remedy).partition(": ")[2])
    assert set(words[::2]) == {"--set"}
    return words[1::2]


def launch(recipe, arm):
    placement = example_placement(recipe, [Path("/target"), Path("/draft")])
    rank = Rank(0, 30000, "eth0", "10.0.0.1")
    arguments = server_arguments(recipe, arm, placement, rank)
    env = server_env(recipe, arm, placement, rank)
    return recipe.environment.image, arguments, env, [*recipe.arms[arm].fixes]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arm"), [(n, arm) for n in WAFER for arm in load(n).arms])
def test_every_remedy_changes_the_failing_arm_and_still_fits(name, arm):
    recipe = load(name)
    offered = remedies(ANY, recipe, arm)
    for failure in (OUT_OF_MEMORY, NO_ROOM, "an unknown flag"):
        assert {r.purpose for r in offered} & {c.to for c in FAILURES[failure].changes}, failure
    moves = [change for change in FAILURES[ANY].changes if isinstance(change, Move)]
    for remedy in offered:
        changed = load(name, *as_typed(remedy))
        assert launch(changed, arm) != launch(recipe, arm), remedy
        for other in changed.arms:
            assert plan_memory(changed, other).cache_tokens > 172_000, remedy
            assert memory_concerns(changed, other) == [], remedy
        before, after = (one.settings(arm).flags for one in (recipe, changed))
        for move in moves:
            if move.to == remedy.purpose and move.move in remedy.overrides[0]:
                raises = move.by[0] > 0 if move.by else move.times[0] > 1
                present = before.get(move.move, SGLANG_DEFAULTS.get(move.move))
                assert (after[move.move] > present) == raises, remedy


@pytest.mark.slow
def test_every_change_is_offered_somewhere():
    recipe = load("wafer-mi355x", "arms.tuned.fixes.top-k-renorm=null")
    offered = [remedy.purpose for remedy in remedies(ANY, recipe, "tuned")]
    assert offered == [change.to for change in FAILURES[ANY].changes]


@pytest.mark.parametrize(
    ("arm", "failure", "override"),
    [
        ("tuned", OUT_OF_MEMORY, f"arms.tuned.flags.{SHARE}=0.57"),
        ("tuned", NO_ROOM, f"arms.tuned.flags.{SHARE}=0.63"),
        ("baseline", OUT_OF_MEMORY, f"server.flags.{SHARE}=0.47"),
        ("v0.2", NO_ROOM, f'arms={{"v0.2": {{"flags": {{"{SHARE}": 0.73}}}}}}'),
    ],
)
def test_a_flag_moves_from_its_present_value_at_the_layer_that_wins(arm, failure, override):
    shares = (
        f"server.flags.{SHARE}=0.5",
        f"arms={{tuned: {{flags: {{{SHARE}: 0.6}}}}, v0.2: {{flags: {{{SHARE}: 0.7}}}}}}",
    )
    assert remedies(failure, load("cpu-smoke", *shares), arm)[0].overrides == (override,)


@pytest.mark.slow
def test_a_share_that_would_not_hold_the_longest_prompt_is_not_offered():
    def with_share(percent):
        recipe = load("wafer-mi355x").model_copy(deep=True)
        recipe.arms["tuned"].flags[SHARE] = percent / 200
        return recipe

    def lowers(recipe):
        return any(SHARE in r.overrides[0] for r in remedies(OUT_OF_MEMORY, recipe, "tuned"))

    recipes = map(with_share, range(160, 185))
    assert not lowers(next(r for r in recipes if plan_memory(r, "tuned").cache_tokens > 172_007))
    assert lowers(with_share(184))


@pytest.mark.slow
@pytest.mark.parametrize(("failure", "share"), [(OUT_OF_MEMORY, 0.94), (NO_ROOM, 0.8)])
def test_a_share_that_is_far_off_is_moved_until_the_plan_is_content(failure, share):
    wrong = f"arms.tuned.flags.{SHARE}={share}"
    assert memory_concerns(load("wafer-mi355x", wrong), "tuned")
    remedy = remedies(failure, load("wafer-mi355x", wrong), "tuned")[0]
    assert memory_concerns(load("wafer-mi355x", wrong, *remedy.overrides), "tuned") == []


def test_what_the_arm_has_already_is_not_offered():
    crash, current = "the sampling crash in speculative decoding", "environment=rocm-current"
    assert remedies(crash, load("wafer-mi355x", current), "tuned") == []


def test_the_advice_is_for_a_new_run():
    found = remedies(OUT_OF_MEMORY, load("cpu-smoke"), "baseline")
    message = str(LaunchFailure("it died", remedies=found))
    assert "new run" in message and "resume" not in message
    assert message.endswith(str(found[-1]))
    assert str(LaunchFailure("it died")) == "it died"


def test_a_timeout_that_sglang_does_not_expose_gets_no_flag():
    assert remedies("ranks that loaded at different speeds", load("wafer-b200"), "tuned") == []


def test_a_later_rocm_build_comes_with_the_room_that_it_needs():
    (remedy,) = remedies("a fault in a GPU kernel", load("wafer-mi355x"), "baseline")
    changed = load("wafer-mi355x", *remedy.overrides)
    assert changed.environment.name == "rocm-current"
    assert min(plan_memory(changed, arm).free_gib for arm in changed.arms) > 33
