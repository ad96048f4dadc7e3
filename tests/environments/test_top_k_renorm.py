"""`top-k-renorm` against real releases of SGLang. The engine's side is in `tests/in_engine`."""

import json
import subprocess
from pathlib import Path

import pytest

from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.provision.engine import provision_engine

pytestmark = [pytest.mark.engine, pytest.mark.ci]

IN_ENGINE = Path(__file__).parents[1] / "in_engine"
K, P = "top_k_renorm_prob", "top_p_renorm_prob"
# Two requests over the probabilities 0.1, 0.4, 0.2 and 0.3.
TOP_2_AND_UNLIMITED = pytest.approx([0, 4 / 7, 0, 3 / 7, 0.1, 0.4, 0.2, 0.3], abs=1e-6)
TOP_80_AND_30_PERCENT = pytest.approx([0, 4 / 9, 2 / 9, 3 / 9, 0, 1, 0, 0], abs=1e-6)
RIGHT = [TOP_2_AND_UNLIMITED, TOP_80_AND_30_PERCENT]
PROPERTIES = [
    "top_k_matches_float64",
    "top_p_matches_float64",
    "both_match_sglangs_triton_kernels",
    "neither_reads_values_on_the_host",
    "arguments_are_left_alone",
    "a_nan_row_spoils_no_other",
    "shapes_are_checked",
]


@pytest.fixture(scope="module")
def answers():
    """Importing SGLang is most of the cost, so each script runs once."""
    return {}


@pytest.fixture
def ask(user_cache, tmp_path, answers):
    def run(script, release, env=None, **arguments):
        if (script, release) not in answers:
            environment = load_recipe(
                "cpu-smoke", [f"environment=cpu-sglang-{release}"]
            ).environment
            request, answer = tmp_path / "in.json", tmp_path / "out.json"
            request.write_text(json.dumps(arguments))
            settings = {**environment.env, "OMP_NUM_THREADS": "1", **(env or {})}
            command = provision_engine(environment).command("", [], settings, name=script)
            argv = [command.argv[0], IN_ENGINE / f"{script}.py", request, answer]
            subprocess.run(argv, env={**command.inherited, **command.env}, check=True)
            answers[script, release] = json.loads(answer.read_text())
        return answers[script, release]

    return run


@pytest.fixture
def on_0_5_16(ask):
    return ask("renorm_verdicts", "0.5.16", plant=True)


@pytest.mark.parametrize(
    ("build", "before", "supplied"),
    [
        ("as released", ["TypeError", "TypeError"], [K, P]),
        ("both unbound", ["NameError", "NameError"], [K, P]),
        ("top-k unbound", ["NameError", TOP_80_AND_30_PERCENT], [K]),
        ("another option", ["TypeError", "TypeError"], [K, P]),
        ("an option fewer", ["TypeError", "TypeError"], [K, P]),
        ("sampling DFLASH", ["TypeError", "TypeError"], [K, P]),
    ],
)
def test_a_crash_becomes_the_right_distribution(on_0_5_16, build, before, supplied):
    seen = on_0_5_16[build]
    assert seen["verdict"] == "needed", seen["evidence"]
    assert before[0] in seen["evidence"]
    assert (seen["before"], seen["after"]) == (before, RIGHT)
    assert (seen["changed"], seen["calls"]) == (supplied, len(supplied))


def test_a_release_with_its_own_fallback_is_left_alone(ask):
    seen = ask("renorm_verdicts", "0.5.23", plant=False)
    assert (seen["verdict"], seen["changed"], seen["before"]) == ("upstream", [], RIGHT)


@pytest.mark.parametrize(
    ("build", "verdict"),
    [
        ("both present", "upstream"),
        ("top-p as in 1.0.1", "upstream"),
        ("algorithm None", "not_applicable"),
        ("algorithm EAGLE", "not_applicable"),
        ("algorithm DFLASH", "not_applicable"),
    ],
)
def test_the_version_does_not_decide(on_0_5_16, build, verdict):
    assert (on_0_5_16[build]["verdict"], on_0_5_16[build]["changed"]) == (verdict, [])


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        ("another argument", "unknown signature: missing a required"),
        ("renamed argument", "unknown signature"),
        ("no builder", "has neither"),
        ("another unbound name", "fused_top_k"),
        ("another None", "TypeError"),
        ("another shape", "a tensor of shape"),
        ("ignores top-k", "wrong distribution"),
        ("wrong top-p beside no top-k", "wrong distribution"),
        ("no top-p within a top-k", "wrong distribution"),
        ("gives NaN", "off by nan"),
    ],
)
def test_unknown_code_is_refused(on_0_5_16, build, reason):
    seen = on_0_5_16[build]
    assert (seen["verdict"], seen["step"], seen["changed"]) == ("refused", "probe", [])
    assert reason in seen["evidence"]


def test_a_rank_that_lacks_nothing_is_not_called_fixed(on_0_5_16):
    assert "has both functions" in on_0_5_16["needless apply"]


@pytest.mark.parametrize(
    "mistake", ["one token too many", "k capped", "ties dropped", "one p for all rows"]
)
def test_the_self_test_catches_a_wrong_function(on_0_5_16, mistake):
    seen = on_0_5_16[mistake]
    assert (seen["verdict"], seen["step"]) == ("refused", "self_test")
    assert "wrong distribution" in seen["evidence"]


@pytest.mark.parametrize("name", PROPERTIES)
def test_property(ask, name):
    failure = ask("renorm_properties", "0.5.23", {"TRITON_INTERPRET": "1"}, names=PROPERTIES)[name]
    assert failure is None, failure
