import os
import subprocess

import pytest

from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.plan.plan import make_plan

NODE = {"RANK0_IP": "192.0.2.1", "NODE_IP": "192.0.2.2", "INTERFACE": "ens1"}


def words(command, env=NODE):
    """The command as a shell reads it."""
    script = f"printf '%s\\0' {command}"
    done = subprocess.run(["sh", "-c", script], env=env, capture_output=True, text=True, check=True)
    return done.stdout.split("\0")[:-1]


def planned(name, *overrides, tool="docker"):
    return make_plan(load_recipe(name, [f"environment.container_tool={tool}", *overrides]))


def value(argv, flag):
    return argv[argv.index(flag) + 1]


@pytest.mark.parametrize(
    ("name", "tool", "devices"),
    [
        ("wafer-mi355x", "docker", {"--device=/dev/kfd", "--device=/dev/dri", "--group-add=video"}),
        ("wafer-mi355x", "podman", {"--device=/dev/kfd", "--env=SGLANG_USE_AITER=1"}),
        ("wafer-b300", "docker", {"--gpus=all"}),
        ("wafer-b200", "podman", {"--device=nvidia.com/gpu=all"}),
    ],
)
def test_commands_are_complete(name, tool, devices):
    plan = planned(name, tool=tool)
    assert [arm.name for arm in plan.arms] == ["tuned", "baseline"]
    for arm in plan.arms:
        argv = words(arm.commands[0])
        assert argv[:3] == [tool, "run", "--rm"]
        assert devices <= set(argv)
        assert (value(argv, "-m"), value(argv, "--host")) == ("sglang.launch_server", "127.0.0.1")
        assert ("--speculative-draft-model-path" in argv) == (arm.name == "tuned")
        read_only = [word.split(",")[1][4:] for word in argv if word.endswith(",readonly")]
        assert any(value(argv, "--model-path").startswith(folder) for folder in read_only)
    assert {setting.source for setting in make_plan(load_recipe(name)).settings} == {
        "stated by Wafer",
        "from upstream",
        "assumed",
    }


def test_each_node_has_its_own_command():
    commands = planned("wafer-b200").arms[0].commands
    for rank, argv in enumerate(map(words, commands)):
        assert [value(argv, flag) for flag in ("--tp-size", "--nnodes", "--node-rank")] == [
            "16",
            "2",
            str(rank),
        ]
        assert value(argv, "--dist-init-addr") == "192.0.2.1:20000"
        assert {"--env=NCCL_SOCKET_IFNAME=ens1", "--env=SGLANG_HOST_IP=192.0.2.2"} <= set(argv)
    assert len(commands) == 2
    with pytest.raises(subprocess.CalledProcessError):
        words(commands[0], env={})


def test_a_changed_setting_is_the_user_s_own():
    settings = planned("wafer-mi355x", "workloads.sweep.output_tokens=8").settings
    sources = {s.name: s.source for s in settings if s.scope == "workload sweep"}
    assert (sources["input_tokens"], sources["output_tokens"]) == (
        "stated by Wafer",
        "the recipe's own",
    )


def test_users_text_stays_text_and_secrets_stay_out(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    for runtime in ("container", "host"):
        overrides = ("server.env.NOTE=a $(echo b) `c` 'd'", f"environment.runtime={runtime}")
        command = planned("wafer-mi355x", *overrides).arms[0].commands[0]
        assert any(word.endswith("NOTE=a $(echo b) `c` 'd'") for word in words(command))
        assert os.environ["HF_TOKEN"] not in command


def test_it_says_where_k3_fits():
    fits = {name: memory.fits for name, memory in planned("wafer-mi355x").one_node_of.items()}
    assert (fits["MI355X"], fits["B300"], fits["B200"]) == (True, True, False)


def test_only_the_tuned_arm_has_the_fixes():
    tuned, baseline = (words(arm.commands[0]) for arm in planned("wafer-mi355x").arms)
    assert '--env=K3REPRO_FIXES={"top-k-renorm": "needed", "mla-head-pad": "needed"}' in tuned
    assert value(tuned, "--prefill-attention-backend") == "aiter"
    assert not [word for word in baseline if "K3REPRO_FIXES" in word or word == "aiter"]


def test_a_launch_clears_the_locks_of_a_killed_compiler(tmp_path):
    kept, stale = tmp_path / "lock_free.h", tmp_path / "build" / "lock_mha_batch_prefill_bf16"
    stale.parent.mkdir()
    kept.touch()
    stale.touch()
    plan = planned("wafer-mi355x", f"environment.jit_paths=[{tmp_path}, /nowhere]")
    script = value(words(plan.arms[0].commands[0]), "-c")
    argv = ["sh", "-c", script, "/plugin", "printenv", "PYTHONPATH"]
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": "/image"}
    assert subprocess.run(argv, env=env, capture_output=True).stdout == b"/plugin:/image\n"
    assert (kept.exists(), stale.exists()) == (True, False)
