"""The interface that every way of running the engine shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from k3repro.tasks.process.supervised import Command


@dataclass(frozen=True)
class Invocation:
    """`python -m module arguments...` in the engine's interpreter."""

    module: str
    arguments: Sequence[str]
    plugin: Path
    env: Mapping[str, str] = field(default_factory=dict)


class Runtime(Protocol):
    def install(self) -> None:
        """Fetch or build the engine, unless it is already there."""

    def locked_packages(self) -> dict[str, str]:
        """What must be installed, by normalised name. Known once `install` has run."""

    def repair_hint(self) -> str:
        """What to do when the engine is not what its lock says."""

    def command(self, invocation: Invocation) -> Command: ...
