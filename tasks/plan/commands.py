"""Each node's command as a user would type it."""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from k3repro.core.specs import Recipe
from k3repro.engines.base import DEFAULT_PORT, Placement, Rank, example_placement
from k3repro.engines.registry import engine_kind
from k3repro.machines.nodes import Node
from k3repro.runtimes.engine import ENGINE_ENV
from k3repro.runtimes.plugin import stage_plugin
from k3repro.tasks.provision.engine import describe_engine
from k3repro.weights.model_files import local_folder

VARIABLES = {
    "RANK0_IP": "the first node's address on the network between the nodes",
    "NODE_IP": "this node's address on it",
    "INTERFACE": "its interface",
}

# Stands for a shell variable until the words around it have been quoted.
_BLANK = "K3REPRO_BLANK_"
_STARTS_A_LINE = re.compile(r"--|-[cm]$|[A-Z_][A-Z0-9_]*=")


@dataclass(frozen=True)
class Addition:
    name: str
    """A flag with its dashes, or a variable."""
    value: str
    reason: str


def node_commands(recipe: Recipe, arm: str) -> list[str]:
    engine = describe_engine(
        recipe.environment, [Node(has_rdma=recipe.nodes > 1)] * recipe.nodes, probe=False
    )
    commands = []
    for number in range(recipe.nodes):
        command = engine_kind(recipe.environment).command(
            recipe, arm, engine, *_place(recipe, arm, number)
        )
        variables = [f"{name}={value}" for name, value in command.env.items()]
        commands.append(_as_shell([*(["env", *variables] if variables else []), *command.argv]))
    return commands


def launch_additions(recipe: Recipe) -> list[Addition]:
    """The flags and variables of the first node's commands that the recipe does not set."""
    kind = engine_kind(recipe.environment)
    added: dict[str, str] = {}
    for arm in recipe.arm_order:
        place, own = _place(recipe, arm, 0), recipe.settings(arm)
        flags = kind.flags(recipe, arm, *place)
        env = {**ENGINE_ENV, **kind.env(recipe, arm, *place)}
        added |= {f"--{name}": str(flags[name]) for name in flags if name not in own.flags}
        added |= {name: env[name] for name in env if name not in own.env}
    added["PYTHONPATH"] = str(stage_plugin().folder)
    return [
        Addition(name, added[name].replace(_BLANK, "$"), kind.additions[name])
        for name in sorted(added, key=list(kind.additions).index)
    ]


def _place(recipe: Recipe, arm: str, number: int) -> tuple[Placement, Rank]:
    placement = example_placement(recipe, [*map(local_folder, recipe.models)], f"{_BLANK}RANK0_IP")
    fixes = engine_kind(recipe.environment).fixes
    assumed = fixes.env(dict.fromkeys(recipe.arms[arm].fixes, "needed")) if fixes else {}
    interface = recipe.server.interface or f"{_BLANK}INTERFACE"
    return (
        replace(placement, plugin_env=assumed, scratch=Path(f"{_BLANK}SCRATCH")),
        Rank(number, recipe.server.port or DEFAULT_PORT, interface, f"{_BLANK}NODE_IP"),
    )


def _as_shell(words: list[str]) -> str:
    text, previous = "", ""
    for word in words:
        own_line = _STARTS_A_LINE.match(word) or ("=" in previous and not word.startswith("-"))
        separator = " \\\n  " if own_line else " "
        text += (separator if text else "") + shlex.quote(word)
        previous = word
    text = text.replace(f"{_BLANK}SCRATCH", '"${K3REPRO_SCRATCH:=$(mktemp -d)}"')
    return re.sub(rf"{_BLANK}({'|'.join(VARIABLES)})", r'"${\1:?}"', text)
