"""The engine's jobs, in an interpreter that sees only the packages that a test lays out."""

import json
import subprocess
import sys

import pytest

from k3repro.runtimes.plugin import PACKAGE, stage_plugin

COMMIT = "0123456789abcdef0123456789abcdef01234567"
NEVER_IMPORTED = "raise SystemExit('imported')"
SERVER_ARGS = """
import argparse

class DeprecatedAction(argparse.Action):
    def __call__(self, *args):
        pass

class ServerArgs:
    @staticmethod
    def add_cli_args(parser):
        parser.add_argument("--tp-size", type=int, default=1)
        parser.add_argument("--retired", action=DeprecatedAction, nargs=0)

def prepare_server_args(argv):
    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    record = parser.parse_args(argv)
    assert record.tp_size != 3
    return record
"""


@pytest.fixture
def run_job(tmp_path):
    def run(job, files, env=None, **arguments):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "in.json").write_text(json.dumps(arguments))
        folders = ("site-packages", "checkouts/aiter", "checkouts/sglang/python")
        path = ":".join(map(str, [stage_plugin().folder, *(tmp_path / name for name in folders)]))
        subprocess.run(
            [sys.executable, "-S", "-m", f"{PACKAGE}.{job}", "in.json", "out.json"],
            cwd=tmp_path,
            env={"PYTHONPATH": path, "ROCM_PATH": str(tmp_path / "rocm"), **(env or {})},
            check=True,
        )
        return json.loads((tmp_path / "out.json").read_text())

    return run


def installed(name, version):
    folder = f"site-packages/{name.replace('-', '_')}-{version}.dist-info"
    return {f"{folder}/METADATA": f"Name: {name}\nVersion: {version}\n"}


def torch_built_with(constants):
    return {
        "site-packages/torch/__init__.py": NEVER_IMPORTED,
        "site-packages/torch/version.py": constants,
    }


@pytest.mark.parametrize("distribution", ["amd-aiter", "aiter"])
def test_a_rocm_image_gives_its_versions_and_commits(run_job, distribution):
    files = {
        **torch_built_with("cuda: Optional[str] = None\nhip: Optional[str] = '7.2.26015'"),
        **installed(distribution, "0.1.9"),
        "rocm/.info/version": "7.2.0\n",
        "checkouts/aiter/aiter/__init__.py": NEVER_IMPORTED,
        "checkouts/aiter/aiter/jit/core.py": "",
        "checkouts/aiter/.git/HEAD": f"{COMMIT}\n",
        "checkouts/sglang/python/sglang/__init__.py": NEVER_IMPORTED,
        "checkouts/sglang/.git/HEAD": "ref: refs/heads/kimi-k3\n",
        "checkouts/sglang/.git/packed-refs": f"{COMMIT[::-1]} refs/heads/kimi-k3\n",
    }
    assert run_job("inventory", files)["versions"] == {
        "rocm": "7.2.0",
        "aiter": "0.1.9",
        "aiter_commit": COMMIT,
        "sglang_commit": COMMIT[::-1],
    }


def test_a_cuda_image_is_not_given_rocm_or_pypis_aiter(run_job):
    files = {
        **torch_built_with("cuda = '13.0'\nhip = None"),
        **installed("aiter", "0.13.20191203"),
        "site-packages/aiter/__init__.py": NEVER_IMPORTED,
        "rocm/.info/version": "7.2.0\n",
    }
    assert run_job("inventory", files)["versions"] == {"cuda": "13.0"}


def test_broken_metadata_is_passed_over(run_job):
    files = {
        **installed("whole", "1.0"),
        **torch_built_with("cuda = ("),
        "site-packages/hollow-1.dist-info/RECORD": "",
        "site-packages/nameless-1.dist-info/METADATA": "Version: 1\n",
        "site-packages/garbled-1.dist-info/METADATA": b"\xff\xfe\x00",
    }
    found = run_job("inventory", files)
    assert (found["packages"], found["versions"]) == ({"whole": "1.0"}, {})


def test_only_the_engines_variables_are_read(run_job):
    own = {"SGLANG_USE_AITER": "1", "AITER_FLYDSL_FORCE": "1"}
    own |= {"ROCM_QUICK_REDUCE_QUANTIZATION": "INT8", "NCCL_MIN_NCHANNELS": "112"}
    own |= {"HSA_NO_SCRATCH_RECLAIM": "1", "HIP_FORCE_DEV_KERNARG": "1", "RCCL_MSCCL_ENABLE": "0"}
    own |= {"NCCL_CUMEM_HOST_ENABLE": "0", "GPU_MAX_HW_QUEUES": "2"}
    own |= {"SGLANG_MOE_CONFIG_DIR": "/tuned", "CUDNN_VERSION": "9.10.2.21"}
    of_the_site = {
        "EDITOR": "vi",
        "NCCL_SOCKET_IFNAME": "ens5",
        "NCCL_IB_HCA": "mlx5_0",
        "NCCL_COMM_ID": "rack7:29500",
        "SGLANG_HOST_IP": "10.1.2.3",
        "SGLANG_PORT_30000_TCP_PROTO": "tcp",
        "SGLANG_PEERS": "fd00::7",
        "NCCL_TOPO_FILE": "/home/me/topo.xml",
        "CUDA_MPS_PIPE_DIRECTORY": "/home/me/mps",
        "ROCR_VISIBLE_DEVICES": "4,5",
    }
    assert run_job("inventory", {}, env=own | of_the_site)["variables"] == own


@pytest.mark.parametrize(
    ("arguments", "problem", "gpus"),
    [
        ("--tp-size=8", None, 8),
        ("--retired", "--retired: deprecated, and this SGLang ignores it", None),
        ("--tp-size 2 4", "--tp-size: unexpected value: 4", None),
        ("--tp-size", "--tp-size: expected one argument", None),
        ("--help", "--help: SGLang would exit without serving", None),
        ("--tp-size 3", "assert record.tp_size != 3", None),
    ],
)
def test_a_refusal_is_a_problem_and_no_crash(run_job, arguments, problem, gpus):
    files = {"site-packages/sglang/srt/server_args.py": SERVER_ARGS}
    found = run_job("arguments", files, arguments=arguments.split(), resolve=True, on_cpu=False)
    assert found["gpus"] == gpus
    assert [problem in text for text in found["problems"]] == ([True] if problem else [])
