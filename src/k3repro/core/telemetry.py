"""What GPUs and nodes report while a cell runs, and the cell's figures that follow from it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from k3repro.core.cell_records import PowerMetrics

INTERVAL_S = 0.2
SHORTEST_CELL_S = 10 * INTERVAL_S
"""A shorter cell has too few samples to give its power."""
LONG_GAP_S = 1.0

_LONG_GAPS_SHARE = 0.02
_EDGE_S = 2 * INTERVAL_S
"""How much may be unread at either end. The sample after a cell is not waited for long."""
_MOST_POWER_W = 10_000
# For "unknown", drivers give zero or an integer with all its bits set. These are below the latter.
_CEILINGS = {
    "power_w": _MOST_POWER_W,
    "energy_j": 1e12,
    "memory_gib": 2**20,
    "clock_mhz": 20_000,
    "memory_clock_mhz": 20_000,
    "temperature_c": 200,
}

_Series = list[tuple[float, float]]
"""Times and values, in order of time."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One GPU at one moment. A value that no working sensor could give becomes None."""

    time_s: float
    """Since the cell began."""
    node: int
    """Its rank."""
    gpu: int | None
    """As the server numbers it. None is the node itself, which has only `memory_gib`."""
    power_w: float | None = None
    energy_j: float | None = None
    """The driver's own counter, whose start is arbitrary."""
    memory_gib: float | None = None
    """In use."""
    clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    temperature_c: float | None = None

    def __post_init__(self) -> None:
        for name, ceiling in _CEILINGS.items():
            value = getattr(self, name)
            if value is None or (value == 0 and name == "memory_gib"):
                continue
            if not 0 < value < ceiling:
                object.__setattr__(self, name, None)


def power_metrics(samples: Iterable[Sample], duration_s: float, gpu_count: int) -> PowerMetrics:
    """The figures of the time from 0 to `duration_s`. `gpu_count` is that of all nodes together."""
    devices: dict[tuple[int, int | None], list[Sample]] = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.time_s):
        devices[sample.node, sample.gpu].append(sample)
    hosts = [rows for (_, gpu), rows in devices.items() if gpu is None]
    gpus = [rows for (_, gpu), rows in devices.items() if gpu is not None]
    if len(gpus) != gpu_count:
        gpus = []

    def peak(group: list[list[Sample]], name: str) -> float | None:
        return _of_all(max, [_peak(_series(rows, name), duration_s) for rows in group])

    power_w = _of_all(sum, [_power_w(rows, duration_s) for rows in gpus])
    return PowerMetrics(
        power_w=power_w,
        energy_j=None if power_w is None else power_w * duration_s,
        gpu_memory_gib=peak(gpus, "memory_gib"),
        gpu_clock_mhz=_of_all(min, [_mean(_series(g, "clock_mhz"), duration_s) for g in gpus]),
        gpu_temperature_c=peak(gpus, "temperature_c"),
        host_memory_gib=peak(hosts, "memory_gib"),
    )


def _of_all(
    combine: Callable[[list[float]], float], values: Sequence[float | None]
) -> float | None:
    known = [value for value in values if value is not None]
    return combine(known) if known and len(known) == len(values) else None


def _series(rows: list[Sample], name: str) -> _Series:
    values = {row.time_s: value for row in rows if (value := getattr(row, name)) is not None}
    return list(values.items())


def _power_w(rows: list[Sample], duration_s: float) -> float | None:
    if duration_s < SHORTEST_CELL_S:
        return None
    counted_w = _counted_power_w(_series(rows, "energy_j"), duration_s)
    return counted_w or _mean(_series(rows, "power_w"), duration_s)


def _counted_power_w(counter: _Series, duration_s: float) -> float | None:
    """None if the counter went back, leapt, or stood still, which leaves a gap."""
    moved = counter[:1] + [now for before, now in pairwise(counter) if now[1] != before[1]]
    sound = all(0 < (e1 - e0) / (t1 - t0) < _MOST_POWER_W for (t0, e0), (t1, e1) in pairwise(moved))
    if not sound or len(inside := _inside(moved, duration_s)) < 2:
        return None
    (start_s, start_j), (end_s, end_j) = inside[0], inside[-1]
    return (end_j - start_j) / (end_s - start_s)


def _mean(series: _Series, duration_s: float) -> float | None:
    if len(inside := _inside(series, duration_s)) < 2:
        return None
    area = sum((t1 - t0) * (v0 + v1) / 2 for (t0, v0), (t1, v1) in pairwise(inside))
    return area / (inside[-1][0] - inside[0][0])


def _peak(series: _Series, duration_s: float) -> float | None:
    if not _covers(series, duration_s):
        return None
    # A very short cell may have no reading of its own.
    own = [value for time_s, value in series if 0 <= time_s <= duration_s]
    return max(own) if own else min(series, key=lambda point: abs(point[0]))[1]


def _inside(series: _Series, duration_s: float) -> _Series:
    """The cell's part of the line through the readings. Empty unless they cover the cell."""
    if not _covers(series, duration_s):
        return []
    edges = [
        (edge_s, v0 + (v1 - v0) * (edge_s - t0) / (t1 - t0))
        for (t0, v0), (t1, v1) in pairwise(series)
        for edge_s in {0.0, duration_s}
        if t0 < edge_s < t1
    ]
    return sorted(edges + [point for point in series if 0 <= point[0] <= duration_s])


def _covers(series: _Series, duration_s: float) -> bool:
    if not series or series[0][0] > _EDGE_S or series[-1][0] < duration_s - _EDGE_S:
        return False
    unread_s = sum(
        max(0.0, min(t1, duration_s) - max(t0, 0.0))
        for (t0, _), (t1, _) in pairwise(series)
        if t1 - t0 > LONG_GAP_S
    )
    return unread_s <= _LONG_GAPS_SHARE * duration_s
