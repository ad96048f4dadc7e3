import os
import subprocess
from pathlib import Path

import pytest

from k3repro.environments.loading.loader import load_recipe
from k3repro.runtimes import container
from k3repro.runtimes.base import Invocation
from k3repro.runtimes.container import MOST_TASKS, ContainerRuntime
from tests.doubles.fake_gpus import write_files

SERVER = Invocation("sglang.launch_server", [], Path("/plugin"), "server", uses_gpus=True)
NO_LIMIT = f"--pids-limit={MOST_TASKS}"


def argv(recipe, tool, rdma=False, **changes):
    environment = load_recipe(recipe).environment.model_copy(update=changes)
    return ContainerRuntime(environment, tool, rdma).command(SERVER).argv


@pytest.mark.parametrize(
    ("tool", "user", "delegated", "is_lifted"),
    [
        ("docker", 1000, None, True),
        ("podman", 0, None, True),
        ("podman", 1000, "cpu memory pids", True),
        # Podman then sets no limit of its own, and cannot set one.
        ("podman", 1000, "", False),
        ("podman", 1000, None, False),
    ],
)
def test_the_limit_on_tasks(tool, user, delegated, is_lifted, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: user)
    monkeypatch.setattr(container, "CGROUPS", tmp_path)
    if delegated is not None:
        manager = "user.slice/user-1000.slice/user@1000.service"
        write_files(tmp_path, {f"{manager}/cgroup.controllers": delegated})
    assert (NO_LIMIT in argv("wafer-mi355x", tool)) == is_lifted


AMD = {"--device=/dev/kfd", "--device=/dev/dri", "--group-add=video", "--cap-add=SYS_PTRACE"}
RDMA = {"--device=/dev/infiniband", "--cap-add=IPC_LOCK", "--ulimit=memlock=-1"}


@pytest.mark.parametrize(
    ("recipe", "rdma", "upstreams"),
    [
        ("wafer-mi355x", False, AMD | {"--security-opt=seccomp=unconfined"}),
        ("wafer-b300", False, {"--gpus=all"}),
        ("wafer-b200", True, RDMA | {"--gpus=all"}),
    ],
)
def test_docker_gets_upstreams_options_and_the_listed_ones(recipe, rdma, upstreams):
    words = argv(recipe, "docker", rdma)
    options = words[2 : words.index("--entrypoint=sh")]
    ours = {"--rm", "--name=server", "--pull=never", "--workdir=/", "--init", NO_LIMIT}
    found = {word for word in options if not word.startswith(("--mount=", "--env="))}
    assert found == upstreams | ours | {"--network=host", "--ipc=host"}


def test_every_lock_that_aiter_takes_is_deleted_and_nothing_else(tmp_path):
    locks = [
        "build/lock_module_moe",
        "build/lock_module_moe.steal",
        "build/module_moe/build/lock",
        "build/module_moe/build/lock.steal",
        "build/gfx950/pa_ragged.lock",
        "build/lock_fmoe_tune__256__torch.bfloat16_",
    ]
    kept = {"module_moe.so", "build/ck/lock_guard.hpp", "build/block_gemm", "utils/file_baton.py"}
    write_files(tmp_path, dict.fromkeys([*locks, *kept], ""))
    words = argv("wafer-mi355x", "docker", jit_paths=[str(tmp_path)], interpreter="true")
    subprocess.run(["sh", *words[words.index("-c") :]], check=True)
    assert {str(p.relative_to(tmp_path)) for p in tmp_path.rglob("*") if p.is_file()} == kept
