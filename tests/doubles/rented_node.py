"""A machine on which a Wafer recipe runs as it is shipped.

Its GPUs, its `docker`, its downloads and the engine in its image are doubles, and all of them reach
k3repro through the environment.
"""

import json
import os
import shutil
import subprocess
import sys
import venv
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from k3repro.environments.loading.loader import load_recipe
from k3repro.runtimes.image_registry import repository
from tests.doubles import fake_docker, fake_engine, fake_gpus
from tests.doubles.fake_internet import digest_of
from tests.support import ROOT, alive

DOUBLES = Path(__file__).parent

_NVIDIA_CARDS = {
    "B200": ("NVIDIA B200", 0x2901, (10, 0), 183_359),
    "B300": ("NVIDIA B300 SXM6 AC", 0x3182, (10, 3), 275_040),
}
_TORCH_BUILDS = {"amd": 'hip = "7.2.26015"', "nvidia": 'cuda = "13.0"'}
_IMAGE_VARIABLES = {
    "amd": {
        "SGLANG_SET_CPU_AFFINITY": "1",
        "HSA_NO_SCRATCH_RECLAIM": "1",
        "NCCL_MIN_NCHANNELS": "112",
    },
    "nvidia": {"NVIDIA_VISIBLE_DEVICES": "all"},
}
# What would lead a download, or a GPU's choice, past the doubles.
_NOT_INHERITED = ("_PROXY", "HF_", "_VISIBLE_DEVICES", "SLURM_")


@dataclass(frozen=True)
class RentedNode:
    folder: Path
    env: dict[str, str]

    def docker_calls(self):
        return fake_docker.calls_in(self.folder / "docker")

    def containers(self):
        """Those that were started and never removed."""
        return [path.name for path in self.folder.glob("docker/*/containers/*")]

    def processes(self):
        """Those that were started on it and still live, in a container or not."""
        found = {
            process.pid: process.info["cmdline"]
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("FAKE_NODE") == str(self.folder)
        }
        return [found[pid] for pid in alive(found)]

    def strays(self):
        """The hosts that were asked for, and that no double stands for."""
        path = self.folder / "strays"
        return path.read_text().split() if path.exists() else []


@contextmanager
def rented_node(folder, recipe_name, *, network=(), image_env=None):
    """With an empty cache. `network` is the prefix of a command that enters the node's network."""
    recipe = load_recipe(recipe_name)
    environment, hardware = recipe.environment, recipe.hardware
    env = {
        name: value
        for name, value in os.environ.items()
        if not any(part in name.upper() for part in _NOT_INHERITED)
    }
    env |= {
        "FAKE_NODE": str(folder),
        "FAKE_DOCKER": str(folder / "docker"),
        "PATH": f"{write_docker(folder / 'docker')}:{env['PATH']}",
        "PYTHONPATH": str(DOUBLES / "node_site"),
        "HF_HOME": str(folder / "hf"),
        "K3REPRO_CACHE": str(folder / "cache"),
    }
    if hardware.vendor == "amd":
        fake_gpus.write_amd_machine(folder, count=8)
    else:
        env["FAKE_NVIDIA_CARD"] = json.dumps(_NVIDIA_CARDS[hardware.accelerator])
    (folder / "dev" / "infiniband").mkdir(parents=True)
    variables = write_image(folder / "image", hardware.vendor)
    image = {"env": variables | {"FAKE_NODE": str(folder)} | (image_env or {})}
    reference = f"{repository(environment.image)}@{digest_of(environment)}"
    (folder / "docker" / "images.json").write_text(json.dumps({reference: image}))

    argv = [*network, sys.executable, "-m", "tests.doubles.fake_internet", recipe_name, folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=ROOT, **pipes) as internet:
        yield RentedNode(folder, env | json.loads(internet.stdout.readline()))


def write_docker(state):
    """The folder that holds the program."""
    program = state / "bin" / "docker"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{DOUBLES}/fake_docker.py" "$@"\n')
    program.chmod(0o755)
    return program.parent


def write_image(folder, vendor):
    """Its variables. As in the real ones, SGLang is a checkout and not in site-packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    checkout, source = folder / "sglang" / "python", DOUBLES / "k3_image"
    files = {
        site / "image.pth": "import confinement, rocm_fixes\n",
        site / "torch" / "__init__.py": fake_engine.TORCH,
        site / "torch" / "version.py": _TORCH_BUILDS[vendor],
        site / "sglang-0.5.16.dist-info" / "METADATA": "Name: sglang\nVersion: 0.5.16\n",
        checkout / "sglang" / "__init__.py": "",
        checkout / "sglang" / "srt" / "server_args.py": fake_engine.SERVER_ARGS,
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    for path in [*source.glob("*.py"), DOUBLES / "fake_sglang.py"]:
        shutil.copy(path, checkout / "sglang" if path.name == "launch_server.py" else site)
    return _IMAGE_VARIABLES[vendor] | {
        "PATH": f"{folder / 'bin'}:{os.defpath}",
        "PYTHONPATH": str(checkout),
    }
