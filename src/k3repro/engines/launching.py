"""What every engine's command has in common."""

from collections.abc import Mapping, Sequence

from k3repro.core.engine_flags import Flags
from k3repro.core.secrets import REDACTED
from k3repro.core.specs import Recipe
from k3repro.engines.base import Placement, Rank
from k3repro.machines.ports import LOOPBACK
from k3repro.machines.supervised import Command
from k3repro.runtimes.engine import Engine
from k3repro.weights.model_view import folders_to_read

_TRANSPORT = "NCCL logs, as it starts, whether it reaches the other nodes by RDMA or by TCP"
_NO_TELEMETRY = "nothing phones home"

COMMON_REASONS = {
    "NCCL_SOCKET_IFNAME": "the interface between the nodes",
    "NCCL_DEBUG": _TRANSPORT,
    "NCCL_DEBUG_SUBSYS": _TRANSPORT,
    "GLOO_SOCKET_IFNAME": "keeps the ranks' control sockets on the one interface that they need",
    "PYTHONUNBUFFERED": "a line reaches the log as it is written",
    "HF_HUB_OFFLINE": "the engine must not look for newer files",
    "HF_HUB_DISABLE_TELEMETRY": _NO_TELEMETRY,
    "DO_NOT_TRACK": _NO_TELEMETRY,
}


def engine_command(
    recipe: Recipe,
    arm: str,
    engine: Engine,
    placement: Placement,
    rank: Rank,
    module: str,
    arguments: Sequence[str],
    env: Mapping[str, str],
) -> Command:
    """It may read the arm's models, and write to the launch's scratch folder."""
    folders = [placement.model_path, placement.draft_path if recipe.draft_for(arm) else None]
    return engine.command(
        module,
        arguments,
        env,
        name=f"{placement.served_name}-rank{rank.number}",
        reads=[mount for folder in folders if folder for mount in folders_to_read(folder)],
        writes=[placement.scratch] if placement.scratch else [],
        uses_gpus=True,
    )


def network_env(recipe: Recipe, rank: Rank, own_address: str) -> dict[str, str]:
    """`own_address` is the engine's variable for where the other ranks reach this one."""
    if recipe.nodes == 1:
        return {own_address: LOOPBACK, "GLOO_SOCKET_IFNAME": "lo"}
    assert rank.interface and rank.address
    env = {own_address: rank.address}
    env |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), rank.interface)
    if recipe.environment.vendor != "cpu":
        env |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT"}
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
