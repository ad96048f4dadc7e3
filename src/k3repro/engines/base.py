"""What the steps ask of an engine. Each has one `EngineKind`, as `KIND` in its `kind` module."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict

from k3repro.core.cell_records import ServerMetrics
from k3repro.core.engine_flags import Flags
from k3repro.core.fallbacks import Work
from k3repro.core.records import EngineRecord, FixRecord, LaunchRecord, ProbeRecord
from k3repro.core.specs import FixName, Recipe, Settings
from k3repro.engines.client import Client
from k3repro.engines.memory import MemoryPlanner
from k3repro.machines.diagnosis import LogSigns
from k3repro.machines.ports import LOOPBACK
from k3repro.machines.supervised import Command
from k3repro.runtimes.engine import Engine

DEFAULT_PORT = 30_000


class Fallback(BaseModel):
    """An entry of fallbacks.yaml."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    says: str
    line: re.Pattern[str]
    slows: tuple[Work, ...] = ()
    asked_by: tuple[str, ...] = ()
    only_if: Literal["within-graph-size", "heavier-than-planned", "several-nodes"] | None = None


@dataclass(frozen=True)
class Placement:
    """What differs between two launches of the same arm, and decides no result."""

    model_path: Path
    draft_path: Path | None
    served_name: str
    nccl_port: int
    rendezvous: str
    """`address:port` on rank 0, where the ranks of several nodes meet."""
    scratch: Path | None = None
    plugin_env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Rank:
    """One node's share of a launch."""

    number: int
    port: int
    interface: str | None = None
    address: str | None = None


def example_placement(
    recipe: Recipe, folders: Sequence[Path], address: str = LOOPBACK
) -> Placement:
    """For a command that k3repro shows or checks, and does not start. One folder for each model."""
    draft = folders[1] if len(folders) > 1 else None
    return Placement(folders[0], draft, recipe.model.name, DEFAULT_PORT + 1, f"{address}:20000")


def report_folder(scratch: Path, rank: int) -> Path:
    return scratch / f"rank-{rank}"


def trace_folder(scratch: Path) -> Path:
    return scratch / "traces"


class LogFigures(Protocol):
    """The server's own figures, from the lines that it has been given."""

    def add(self, line: str) -> None: ...

    def metrics(self) -> ServerMetrics: ...


class PluginReports(Protocol):
    """What k3repro's plugin says from inside the processes of one launch."""

    def require_no_failure(self) -> None: ...

    def require_complete(self) -> None: ...

    def await_calls(self) -> None: ...

    def records(self) -> list[FixRecord]: ...


@dataclass(frozen=True)
class FixSupport:
    """How an engine loads k3repro's plugin, and with it the fixes."""

    env: Callable[[Mapping[FixName, str]], dict[str, str]]
    """Tells a server each fix's verdict."""
    reports: Callable[
        [LaunchRecord, Sequence[ProbeRecord], Sequence[Path], int, Path, float], PluginReports
    ]
    """From a folder for each node, the ranks on one, the log, and how late a report may show."""
    reach: Callable[[Client, int], None]
    """Sends a speculating server the requests that reach fixed code, for a size of vocabulary."""


@dataclass(frozen=True)
class CpuPinning:
    variable: str
    """It switches pinning on."""
    wanted_cpus: Callable[[Settings, int, int, int], list[set[int]]]
    """For each of a node's GPUs, given the nodes, and the machine's cores and threads."""


@dataclass(frozen=True)
class EngineKind:
    title: str
    package: str
    """The Python distribution whose version is the engine's."""
    client: type[Client]

    command: Callable[[Recipe, str, Engine, Placement, Rank], Command]
    """For one rank of an arm. The next three are its parts."""
    flags: Callable[[Recipe, str, Placement, Rank], Flags]
    arguments: Callable[[Recipe, str, Placement, Rank], list[str]]
    env: Callable[[Recipe, str, Placement, Rank], dict[str, str]]
    additions: Mapping[str, str]
    """Why k3repro adds each flag or variable that is not the recipe's."""
    loaded_files: Callable[[Recipe], list[str]]
    """Patterns of the plugin's files that a recipe's servers load."""
    flags_job: str
    """The job in `environments/engine` that has the engine itself resolve some arguments."""
    dummy_weights: Flags
    sized_by_streams: Sequence[str]
    """The flags that size pools and graphs for a number of requests."""

    clashes: Callable[[Recipe, str, dict[str, Any]], list[str]]
    """What makes a server with this `server_info` another deployment than an arm."""
    differences: Callable[[Recipe, str, dict[str, Any]], list[str]]
    """Each of an arm's flags that it does not have."""

    signs: LogSigns
    load_began: bytes
    """When its log has this, every one of its processes has started."""
    fallbacks: Callable[[], Sequence[Fallback]]
    figures: Callable[[], LogFigures]

    # An engine may lack these. A step that needs one then goes on without it.
    memory: type[MemoryPlanner] = MemoryPlanner
    fixes: FixSupport | None = None
    pinning: CpuPinning | None = None

    def named(self, engine: EngineRecord) -> str:
        """Its title and its version."""
        return f"{self.title} {engine.installed.get(self.package, 'unknown')}"
