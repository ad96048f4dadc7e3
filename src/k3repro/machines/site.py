"""The machines that a run's servers start on."""

from dataclasses import dataclass

from k3repro.core.records import MachineRecord
from k3repro.machines.nodes import Node


@dataclass(frozen=True)
class Host:
    node: Node
    interface: str | None = None
    address: str | None = None
    """On the network between the nodes. A single node needs neither."""


@dataclass(frozen=True)
class Site:
    machine: MachineRecord
    hosts: tuple[Host, ...]
    """In the order of their ranks."""
    is_local: bool = True
    """Whether rank 0 is the machine that this process runs on."""

    @property
    def nodes(self) -> list[Node]:
        return [host.node for host in self.hosts]
