"""What changes over a soak."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, mode

from k3repro.core.cell_records import CellRecord
from k3repro.core.statistics import Interval, slope_interval

# Neighbouring cells resemble each other, so a line is fitted to the means of a few long blocks.
_BLOCKS = 10
DRIFTING = ("output_tok_s", "ttft_p50_ms", "error_rate", "gpu_memory_gib", "host_memory_gib")
_SPEEDS = ("output_tok_s", "ttft_p50_ms")


@dataclass(frozen=True)
class Drift:
    metric: str
    first: float
    last: float
    per_hour: Interval


def drifts(cells: Sequence[CellRecord], counted: Sequence[CellRecord]) -> list[Drift]:
    """Speeds come from the cells that count. Errors and memory come from all of them.

    Only the launch with the most cells is looked at, since a restart would hide a leak.
    """
    launch = mode(cell.launch for cell in cells)
    found = []
    for metric in DRIFTING:
        series = [
            ((cell.started_at - cells[0].started_at).total_seconds() / 3600, value)
            for cell in (counted if metric in _SPEEDS else cells)
            if cell.launch == launch and (value := cell.value(metric)) is not None
        ]
        if len({hours for hours, _ in series}) > 1:
            hours, values = (_block_means(column) for column in zip(*series, strict=True))
            found.append(Drift(metric, values[0], values[-1], slope_interval(hours, values)))
    return found


def _block_means(values: Sequence[float]) -> list[float]:
    blocks = min(_BLOCKS, len(values))
    edges = [len(values) * block // blocks for block in range(blocks + 1)]
    return [fmean(values[edges[block] : edges[block + 1]]) for block in range(blocks)]
