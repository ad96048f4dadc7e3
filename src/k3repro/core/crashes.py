"""A server that died or stalled after it was ready, and what it was doing then."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from k3repro.core.errors import Ending, ServerError
from k3repro.core.record_base import Record
from k3repro.core.workloads import CellKey

FATAL_AFTER = 2
"""One crash may be chance. What has brought a server down this often is not sent again."""


@dataclass(frozen=True)
class Activity:
    cell: CellKey | None = None
    alone: bool = False
    check: str | None = None


class Crash(Record):
    arm: str
    launch: int
    at: datetime
    kind: Ending
    cause: str
    out_of_memory: bool = False
    cell: CellKey | None = None
    alone: bool = False
    """It was the one request that goes before all cells of that cell's workload."""
    check: str | None = None

    @property
    def where(self) -> str:
        if self.cell and self.alone:
            return f"on one request of {self.cell.workload}"
        if self.cell:
            return f"in {self.cell.workload} {self.cell.load}"
        return f"in check {self.check}" if self.check else "outside its cells and checks"

    def __str__(self) -> str:
        return f"arm {self.arm} {self.kind} {self.where}, in launch {self.launch}: {self.cause}"


@contextmanager
def during(
    *, cell: CellKey | None = None, alone: bool = False, check: str | None = None
) -> Iterator[None]:
    """Put a server's failure in the block down to this, unless an inner block has claimed it."""
    try:
        yield
    except ServerError as error:
        error.activity = error.activity or Activity(cell, alone, check)
        raise
