"""The interface that every way of running the engine shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from k3repro.machines.nodes import Node
from k3repro.machines.supervised import Command

GPU_CHOICE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Invocation:
    """`python -m module arguments...` in the engine's interpreter."""

    module: str
    arguments: Sequence[str]
    plugin: Path
    name: str
    """Unique among those that run at once."""
    env: Mapping[str, str] = field(default_factory=dict)
    reads: Sequence[Path] = ()
    writes: Sequence[Path] = ()
    """Folders that it needs, at the same paths as here."""
    uses_gpus: bool = False
    passed: Sequence[str] = ()
    """Variables that it takes from the environment in which its command starts."""


@dataclass(frozen=True)
class Pins:
    """What a runtime vouches for."""

    packages: dict[str, str] = field(default_factory=dict)
    """All that must be installed, by normalised name, where the pin is a package list."""
    image: str | None = None
    unverified: tuple[str, ...] = ()
    repair: str = ""
    """What to do when the engine is not what its pins say."""


class Runtime(Protocol):
    def is_installed(self, node: Node) -> bool: ...

    def install(self, node: Node) -> None:
        """Fetch or build the engine, unless it is already there."""

    def pins(self) -> Pins:
        """Known once `install` has run."""

    def command(self, invocation: Invocation) -> Command: ...
