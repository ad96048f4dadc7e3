"""The SGLang command line and environment for one rank of one arm."""

from k3repro.core.engine_flags import Flags
from k3repro.core.specs import Recipe
from k3repro.engines.base import Placement, Rank, report_folder
from k3repro.engines.launching import as_arguments, engine_command, network_env
from k3repro.engines.sglang.flags import RENDEZVOUS_VARIABLE
from k3repro.machines.ports import LOOPBACK
from k3repro.machines.supervised import Command
from k3repro.runtimes.engine import Engine
from k3repro.runtimes.plugin import PACKAGE
from k3repro.weights.model_view import view_of


def server_command(
    recipe: Recipe, arm: str, engine: Engine, placement: Placement, rank: Rank
) -> Command:
    on_cpu = recipe.environment.vendor == "cpu"
    module = f"{PACKAGE}.cpu.launch_server" if on_cpu else "sglang.launch_server"
    arguments = server_arguments(recipe, arm, placement, rank)
    env = server_env(recipe, arm, placement, rank)
    return engine_command(recipe, arm, engine, placement, rank, module, arguments, env)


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
    env |= network_env(recipe, rank, "SGLANG_HOST_IP")
    # Never on a GPU: AITER's all-reduce needs a TCP store, and SGLang would serve without it.
    if recipe.nodes == 1 and recipe.environment.vendor == "cpu" and placement.scratch:
        env[RENDEZVOUS_VARIABLE] = f"file://{placement.scratch / 'rendezvous'}"
    env |= {**recipe.settings(arm).env, **placement.plugin_env}
    if placement.scratch:
        env["K3REPRO_REPORT_DIR"] = str(report_folder(placement.scratch, rank.number))
    return env
