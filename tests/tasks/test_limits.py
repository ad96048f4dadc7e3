import ast
import itertools
import logging
import os
import re
from types import SimpleNamespace

import pytest

from k3repro.core.specs import Settings
from k3repro.engines.sglang.pinning import PINS_CPUS, pinned_cpus
from k3repro.environments.engine import limits as job
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.doctor.limits import ResourceLimits, judge_limits
from k3repro.tasks.provision.engine import provision_engine
from tests.doubles.fake_gpus import write_files

WHOLE_NODE = ResourceLimits(
    cores=128,
    threads=256,
    allowed_cpus=range(256),
    pins_cpus="1",
    most_tasks=None,
    shared_memory_bytes=2**40,
)


def trouble(*overrides, recipe="wafer-mi355x", **changes):
    limits = ResourceLimits(**WHOLE_NODE.model_dump() | changes)
    findings = judge_limits(load_recipe(recipe, list(overrides)), limits)
    return [finding for finding in findings if finding.outcome != "ok"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"allowed_cpus": range(64)}, [("CPU affinity", "problem")]),
        ({"allowed_cpus": range(64), "pins_cpus": "True"}, [("CPU affinity", "problem")]),
        ({"allowed_cpus": range(64), "pins_cpus": "0"}, []),
        ({"allowed_cpus": range(64), "pins_cpus": None}, []),
        # The kernel narrows a request that is partly allowed.
        ({"allowed_cpus": range(128)}, [("CPU affinity", "warning")]),
        ({"cores": 4, "threads": 4, "allowed_cpus": [0]}, []),
        ({"most_tasks": 2048}, [("task limit", "warning")]),
        ({"most_tasks": 65_536}, []),
        ({"shared_memory_bytes": 64 * 2**20}, [("shared memory", "warning")]),
    ],
)
def test_what_a_job_or_pod_may_lack(changes, expected):
    assert [(finding.topic, finding.outcome) for finding in trouble(**changes)] == expected


def test_each_of_two_nodes_shares_its_cpus_among_its_own_ranks():
    (found,) = trouble(recipe="wafer-b200", allowed_cpus=range(112))
    assert "GPU 7 would get none" in found.detail


@pytest.mark.parametrize("layer", [None, "environment", "server", "arms.tuned"])
def test_the_remedy_works_wherever_the_variable_is_set(layer):
    cpuset = {"allowed_cpus": range(64), "pins_cpus": None if layer else "1"}
    planted = [f"{layer}.env.{PINS_CPUS}=1"] if layer else []
    (found,) = trouble(*planted, **cpuset)
    assert trouble(*planted, re.search(r"--set (\S+)", found.detail)[1], **cpuset) == []


def test_the_lowest_limit_of_the_groups_above_counts(tmp_path, monkeypatch):
    files = {"pod/pids.max": "1024", "pod/engine/pids.max": "max", "other/pids.max": "8"}
    write_files(tmp_path, files | {"own": "0::/pod/engine\n"})
    monkeypatch.setattr(job, "_CGROUPS", tmp_path)
    monkeypatch.setattr(job, "_OWN_GROUPS", tmp_path / "own")
    assert job._cgroup_task_limits() == [1024]


@pytest.mark.engine
@pytest.mark.parametrize("version", ["0.5.17", "0.5.23"])
def test_the_cpus_are_those_that_sglang_asks_for(version, user_cache):
    """SGLang's own function is run, on machines that are made up."""
    environment = load_recipe("cpu-smoke", [f"environment=cpu-sglang-{version}"]).environment
    (source,) = provision_engine(environment).runtime.folder.glob(
        "lib/*/site-packages/sglang/srt/utils/common.py"
    )
    (function,) = (
        node
        for node in ast.parse(source.read_text()).body
        if getattr(node, "name", None) == "set_gpu_proc_affinity"
    )

    def asked_for(gpu_id, cores, threads, **sizes):
        calls = []
        process = SimpleNamespace(cpu_affinity=lambda *cpus: calls.extend(cpus))
        psutil = SimpleNamespace(
            Process=lambda pid: process,
            cpu_count=lambda logical=True: threads if logical else cores,
        )
        scope = {"os": os, "itertools": itertools, "psutil": psutil, "logger": logging.getLogger()}
        scope["get_parallel"] = lambda: SimpleNamespace(**sizes)
        exec(ast.unparse(function), scope)
        known = sizes | {"gpu_id": gpu_id}
        scope[function.name](*(known[argument.arg] for argument in function.args.args))
        return set(*calls)

    machines = [(128, 256), (96, 96), (60, 120), (4, 8)]
    layouts = [(8, 1, 1, 1), (16, 1, 1, 2), (8, 2, 1, 2), (4, 2, 1, 1), (2, 1, 4, 1)]
    for (cores, threads), (tp, pp, dp, nodes) in itertools.product(machines, layouts):
        settings = Settings(flags={"tp-size": tp, "pp-size": pp, "dp-size": dp})
        assert pinned_cpus(settings, nodes, cores, threads) == [
            asked_for(gpu, cores, threads, tp_size=tp, pp_size=pp, nnodes=nodes) for gpu in range(8)
        ]
