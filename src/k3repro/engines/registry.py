"""The engines by name. Each part is imported when it is asked for, so `bench` starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, get_args

from k3repro.core.engine_flags import EngineName
from k3repro.engines.client import Client
from k3repro.engines.openai.client import API_PATHS
from k3repro.loadgen.address import Address, split_url

if TYPE_CHECKING:
    from k3repro.core.specs import Environment, Recipe
    from k3repro.engines.base import EngineKind
    from k3repro.engines.memory import MemoryPlanner

ENGINES: tuple[str, ...] = get_args(EngineName)
"""Each folder has `RULES` in `flags.py`, `CLIENT` in `client.py` and `KIND` in `kind.py`."""


def kind_named(name: str) -> "EngineKind":
    kind: EngineKind = import_module(f"k3repro.engines.{name}.kind").KIND
    return kind


def client_named(name: str) -> type[Client]:
    client: type[Client] = import_module(f"k3repro.engines.{name}.client").CLIENT
    return client


def engine_kind(environment: "Environment") -> "EngineKind":
    return kind_named(environment.engine)


def memory_of(recipe: "Recipe") -> "MemoryPlanner":
    return engine_kind(recipe.environment).memory(recipe)


def parse_address(url: str) -> Address:
    """A server's URL, with or without the path of any API that k3repro speaks."""
    return split_url(url, [*API_PATHS, *(client_named(name).dialect.path for name in ENGINES)])
