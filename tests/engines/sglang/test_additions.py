import os
import subprocess
import sys
from dataclasses import replace

import pytest

from k3repro.engines.base import Rank, example_placement
from k3repro.engines.sglang.command import server_env
from k3repro.environments.loading.loader import load_recipe
from k3repro.runtimes.engine import ENGINE_ENV


@pytest.mark.parametrize(
    ("name", "by_file"), [("wafer-mi355x", False), ("wafer-b300", False), ("cpu-smoke", True)]
)
def test_only_a_cpu_meets_through_a_file(name, by_file, tmp_path):
    recipe = load_recipe(name)
    placement = replace(example_placement(recipe, [tmp_path]), scratch=tmp_path)
    env = server_env(recipe, "baseline", placement, Rank(0, 30000))
    assert ("SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE" in env) == by_file


def test_a_script_that_the_engine_runs_can_import_its_neighbour(tmp_path):
    """AITER generates the source of its kernels so."""
    (tmp_path / "gen_instances.py").write_text("import gemm_common")
    (tmp_path / "gemm_common.py").write_text("")
    argv = [sys.executable, tmp_path / "gen_instances.py"]
    assert subprocess.run(argv, env={"PATH": os.defpath, **ENGINE_ENV}).returncode == 0
