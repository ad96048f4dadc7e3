"""What the CPU plugin changes for the sake of speed."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.provision.engine import provision_engine

pytestmark = [pytest.mark.engine, pytest.mark.ci]

SHORTCUTS = Path(__file__).parents[1] / "in_engine" / "cpu_shortcuts.py"


def in_engine(recipe, *arguments, **env):
    environment = load_recipe(recipe).environment
    command = provision_engine(environment).command("", [], environment.env | env, name="test")
    argv, variables = [command.argv[0], *arguments], {**command.inherited, **command.env}
    return subprocess.run(argv, env=variables, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(("env", "spins"), [({}, False), ({"OMP_WAIT_POLICY": "ACTIVE"}, True)])
def test_waiting_threads_do_not_spin_unless_the_recipe_says_so(user_cache, env, spins):
    launcher = "import k3repro_engine.cpu.launch_server"
    shown = in_engine("cpu-smoke", "-c", launcher, OMP_DISPLAY_ENV="VERBOSE", **env).stderr
    counts = re.findall(r"GOMP_SPINCOUNT = '(\d+)'", shown)
    assert {int(count) > 0 for count in counts} == {spins}


def test_the_rehearsals_shortcuts_change_no_result(user_cache):
    done = in_engine("cpu-rehearsal", SHORTCUTS, TRITON_INTERPRET="1", OMP_NUM_THREADS="1")
    assert json.loads(done.stdout.splitlines()[-1]) == dict.fromkeys(
        ("matmul", "linear", "argmax", "sort", "noise", "verifier"), True
    )
