"""The engines by name. Each part is imported when it is asked for, so `bench` starts quickly.

The folder of each that can be launched has `RULES` in `flags.py`, `CLIENT` in `client.py` and
`KIND` in `kind.py`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from k3repro.core.engine_flags import ENGINES
from k3repro.core.errors import BadInput
from k3repro.engines.client import Client
from k3repro.engines.openai.client import API_PATHS
from k3repro.loadgen.address import Address, split_url

if TYPE_CHECKING:
    from k3repro.core.specs import Environment, Recipe
    from k3repro.engines.base import EngineKind
    from k3repro.engines.memory import MemoryPlanner


def kind_named(name: str) -> "EngineKind":
    kind: EngineKind = import_module(f"k3repro.engines.{name}.kind").KIND
    return kind


def client_named(name: str) -> type[Client]:
    client: type[Client] = import_module(f"k3repro.engines.{name}.client").CLIENT
    return client


def engine_kind(environment: "Environment") -> "EngineKind":
    if not environment.is_launchable:
        raise not_launchable(environment)
    return kind_named(environment.engine)


def not_launchable(environment: "Environment") -> BadInput:
    return BadInput(
        f"k3repro cannot start a server of `engine: {environment.engine}`; start it yourself, and "
        "give its URL to `run --endpoint`"
    )


def memory_of(recipe: "Recipe") -> "MemoryPlanner":
    from k3repro.engines.memory import MemoryPlanner

    environment = recipe.environment
    return (engine_kind(environment).memory if environment.is_launchable else MemoryPlanner)(recipe)


def parse_address(url: str) -> Address:
    """A server's URL, with or without the path of any API that k3repro speaks."""
    return split_url(url, [*API_PATHS, *(client_named(name).dialect.path for name in ENGINES)])
