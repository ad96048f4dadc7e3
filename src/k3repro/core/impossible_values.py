"""Values that no run can have, whoever stored it.

A NaN or a negative time in a cell that is not trusted is possible: it is what a gate caught.
"""

import time
from collections.abc import Iterator, Mapping
from datetime import MAXYEAR, MINYEAR

from k3repro.core.records import RunRecord

# No clock resolves less, and no server gives more. Squares and ratios of these stay finite.
_LEAST, _MOST = 1e-12, 1e15
_CLOCK_ERROR_S = 24 * 3600


def impossible_values(run: RunRecord) -> Iterator[str]:
    """A clause for each, which names its key in `run.json`."""
    yield from _times(run)
    yield from _amounts("machine", vars(run.machine))
    for index, node in enumerate(run.machine.nodes):
        yield from _amounts(f"machine.nodes.{index}", vars(node))
        for number, gpu in enumerate(node.gpus):
            yield from _amounts(
                f"machine.nodes.{index}.gpus.{number}", {"memory_gib": gpu.memory_gib}
            )
    is_imported = run.origin == "imported"
    for index, cell in enumerate(run.cells):
        if cell.trusted or is_imported:
            yield from _amounts(f"cells.{index}.metrics", vars(cell.metrics))
            yield from _amounts(f"cells.{index}", {"repetition": cell.repetition})
        # No gate looks at a sensor, so a measured cell may hold whatever a broken one said.
        if is_imported:
            yield from _amounts(f"cells.{index}.power", vars(cell.power))


def _amounts(owner: str, values: Mapping[str, object]) -> list[str]:
    return [
        f"{owner}.{name} is {value}, which no measurement gives"
        for name, value in values.items()
        if value and isinstance(value, (float, int)) and not _LEAST <= value <= _MOST
    ]


def _times(run: RunRecord) -> Iterator[str]:
    moments = {"started_at": run.started_at, "finished_at": run.finished_at}
    moments |= {f"launches.{n}.started_at": one.started_at for n, one in enumerate(run.launches)}
    moments |= {f"cells.{n}.started_at": one.started_at for n, one in enumerate(run.cells)}
    for key, moment in moments.items():
        if moment and moment.tzinfo is None:
            yield f"{key} is {moment.isoformat()}, which has no time zone"
        elif moment and moment.year in (MINYEAR, MAXYEAR):
            yield f"{key} is {moment.isoformat()}, which is at an end of the calendar"
    # It would be the newest run of its system, and decide every verdict, until that day.
    foreign, started_at = run.shared or run.origin == "imported", run.started_at
    if foreign and started_at.tzinfo and started_at.timestamp() > time.time() + _CLOCK_ERROR_S:
        yield f"started_at is {started_at.isoformat()}, which is in this machine's future"
