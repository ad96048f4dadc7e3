"""Each node's command as a user would type it."""

import re
import shlex
from dataclasses import replace

from k3repro.core.specs import Recipe
from k3repro.tasks.fixes.reports import verdicts_for_server
from k3repro.tasks.process.nodes import Node
from k3repro.tasks.provision.engine import describe_engine
from k3repro.tasks.provision.weights import local_folder
from k3repro.tasks.serve.command import DEFAULT_PORT, Rank, example_placement, server_command

VARIABLES = {
    "RANK0_IP": "the first node's address on the network between the nodes",
    "NODE_IP": "this node's address on it",
    "INTERFACE": "its interface",
}

# Stands for a shell variable until the words around it have been quoted.
_BLANK = "K3REPRO_BLANK_"
_STARTS_A_LINE = re.compile(r"--|-[cm]$|[A-Z_][A-Z0-9_]*=")


def node_commands(recipe: Recipe, arm: str) -> list[str]:
    engine = describe_engine(
        recipe.environment, [Node(has_rdma=recipe.nodes > 1)] * recipe.nodes, probe=False
    )
    placement = example_placement(recipe, [*map(local_folder, recipe.models)], f"{_BLANK}RANK0_IP")
    assumed = dict.fromkeys(recipe.arms[arm].fixes, "needed")
    placement = replace(placement, plugin_env=verdicts_for_server(assumed))
    interface = recipe.server.interface or f"{_BLANK}INTERFACE"
    commands = []
    for number in range(recipe.nodes):
        rank = Rank(number, recipe.server.port or DEFAULT_PORT, interface, f"{_BLANK}NODE_IP")
        command = server_command(recipe, arm, engine, placement, rank)
        variables = [f"{name}={value}" for name, value in command.env.items()]
        commands.append(_as_shell([*(["env", *variables] if variables else []), *command.argv]))
    return commands


def _as_shell(words: list[str]) -> str:
    text, previous = "", ""
    for word in words:
        own_line = _STARTS_A_LINE.match(word) or ("=" in previous and not word.startswith("-"))
        separator = " \\\n  " if own_line else " "
        text += (separator if text else "") + shlex.quote(word)
        previous = word
    return re.sub(rf"{_BLANK}({'|'.join(VARIABLES)})", r'"${\1:?}"', text)
