"""The SGLang command line and environment for one rank of one arm."""

from k3repro.core.engine_flags import Flags
from k3repro.core.secrets import REDACTED
from k3repro.core.specs import Recipe
from k3repro.engines.base import Placement, Rank, report_folder
from k3repro.engines.sglang.flags import RENDEZVOUS_VARIABLE
from k3repro.machines.ports import LOOPBACK
from k3repro.machines.supervised import Command
from k3repro.runtimes.engine import Engine
from k3repro.runtimes.plugin import PACKAGE
from k3repro.weights.model_view import folders_to_read, view_of


def server_command(
    recipe: Recipe, arm: str, engine: Engine, placement: Placement, rank: Rank
) -> Command:
    on_cpu = recipe.environment.vendor == "cpu"
    folders = [placement.model_path, placement.draft_path if recipe.draft_for(arm) else None]
    return engine.command(
        f"{PACKAGE}.cpu.launch_server" if on_cpu else "sglang.launch_server",
        server_arguments(recipe, arm, placement, rank),
        server_env(recipe, arm, placement, rank),
        name=f"{placement.served_name}-rank{rank.number}",
        reads=[mount for folder in folders if folder for mount in folders_to_read(folder)],
        writes=[placement.scratch] if placement.scratch else [],
        uses_gpus=True,
    )


def server_arguments(recipe: Recipe, arm: str, placement: Placement, rank: Rank) -> list[str]:
    return as_arguments(server_flags(recipe, arm, placement, rank))


def server_flags(recipe: Recipe, arm: str, placement: Placement, rank: Rank) -> Flags:
    flags: Flags = {"model-path": str(view_of(placement.model_path)), **recipe.settings(arm).flags}
    if recipe.draft_for(arm) and placement.draft_path:
        flags["speculative-draft-model-path"] = str(view_of(placement.draft_path))
    if recipe.nodes > 1:
        flags |= {
            "nnodes": recipe.nodes,
            "node-rank": rank.number,
            "dist-init-addr": placement.rendezvous,
        }
    return flags | {
        "served-model-name": placement.served_name,
        # The other ranks serve only a health check.
        "host": LOOPBACK if rank.number else recipe.server.host,
        "port": rank.port,
        "nccl-port": placement.nccl_port,
    }


def server_env(recipe: Recipe, arm: str, placement: Placement, rank: Rank) -> dict[str, str]:
    """What is added here needs its reason in `additions.REASONS`."""
    env = {"SGLANG_PYSPY_DUMP_BEFORE_CRASH": "0", "SGLANG_CUDA_COREDUMP_BEFORE_CRASH": "0"}
    env["SGLANG_WARMUP_TIMEOUT"] = f"{recipe.server.startup_timeout_s:.0f}"
    if recipe.nodes > 1:
        assert rank.interface and rank.address
        env |= {
            "SGLANG_HOST_IP": rank.address,
            "GLOO_SOCKET_IFNAME": rank.interface,
            "NCCL_SOCKET_IFNAME": rank.interface,
        }
        if recipe.environment.vendor != "cpu":
            env |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT"}
    else:
        env |= {"SGLANG_HOST_IP": LOOPBACK, "GLOO_SOCKET_IFNAME": "lo"}
        # Never on a GPU: AITER's all-reduce needs a TCP store, and SGLang would serve without it.
        if recipe.environment.vendor == "cpu" and placement.scratch:
            rendezvous = f"file://{placement.scratch / 'rendezvous'}"
            env[RENDEZVOUS_VARIABLE] = rendezvous
    env |= {**recipe.settings(arm).env, **placement.plugin_env}
    if placement.scratch:
        env["K3REPRO_REPORT_DIR"] = str(report_folder(placement.scratch, rank.number))
    return env


def as_arguments(flags: Flags) -> list[str]:
    arguments = []
    for name, value in flags.items():
        if isinstance(value, list):
            arguments += [f"--{name}", *map(str, value)]
        elif value is True:
            arguments.append(f"--{name}")
        elif str(value).startswith("-") or REDACTED in str(value):
            # Or it would be read as another flag. What was withheld is found again by this word.
            arguments.append(f"--{name}={value}")
        else:
            arguments += [f"--{name}", str(value)]
    return arguments
