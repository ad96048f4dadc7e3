"""The SGLang command line and environment for one arm."""

from dataclasses import dataclass
from pathlib import Path

from k3repro.core.specs import Flags, Recipe
from k3repro.tasks.process.ports import LOOPBACK
from k3repro.tasks.provision.plugin import PACKAGE


@dataclass(frozen=True)
class Placement:
    """What differs between two launches of the same arm, and decides no result."""

    model_path: str
    port: int
    nccl_port: int
    served_name: str
    scratch: Path


def server_module(recipe: Recipe) -> str:
    on_cpu = recipe.environment.vendor == "cpu"
    return f"{PACKAGE}.cpu.launch_server" if on_cpu else "sglang.launch_server"


def server_arguments(recipe: Recipe, arm: str, placement: Placement) -> list[str]:
    placed: Flags = {
        "served-model-name": placement.served_name,
        "host": recipe.server.host,
        "port": placement.port,
        "nccl-port": placement.nccl_port,
    }
    return as_arguments({"model-path": placement.model_path} | recipe.settings(arm).flags | placed)


def server_env(recipe: Recipe, arm: str, placement: Placement) -> dict[str, str]:
    defaults = {
        # Otherwise a crashed server lingers for a minute to write dumps.
        "SGLANG_PYSPY_DUMP_BEFORE_CRASH": "0",
        "SGLANG_CUDA_COREDUMP_BEFORE_CRASH": "0",
        # Otherwise SGLang probes for an outside address, and torch listens on every interface.
        "SGLANG_HOST_IP": LOOPBACK,
        "GLOO_SOCKET_IFNAME": "lo",
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{placement.scratch / 'rendezvous'}",
    }
    return defaults | recipe.settings(arm).env | {"K3REPRO_REPORT_DIR": str(placement.scratch)}


def as_arguments(flags: Flags) -> list[str]:
    arguments = []
    for name, value in flags.items():
        if isinstance(value, list):
            arguments += [f"--{name}", *map(str, value)]
        elif value is True:
            arguments.append(f"--{name}")
        elif str(value).startswith("-"):
            arguments.append(f"--{name}={value}")  # Or it would be read as another flag.
        else:
            arguments += [f"--{name}", str(value)]
    return arguments
