"""A run's figures: each load's metrics as the mean over its repeats, with an interval."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from k3repro.core.degradation import degradations, names
from k3repro.core.fallbacks import FallbackRecord
from k3repro.core.records import CellRecord, RunRecord
from k3repro.core.schedule import Schedule
from k3repro.core.statistics import Interval, mean_interval
from k3repro.core.workloads import PEAK, SCOUT, CellKey, Workload

ESTIMATED = (
    "output_tok_s",
    "steady_output_tok_s",
    "total_tok_s",
    "stream_tok_s",
    "prefill_tok_s",
    "ttft_p50_ms",
    "ttft_p99_ms",
    "tpot_p50_ms",
    "tpot_p99_ms",
    "latency_p50_ms",
    "accept_length",
    "slo_attainment",
    "goodput_tok_s",
    "joules_per_token",
    "repetition",
)


@dataclass(frozen=True)
class Point:
    """One workload at one load on one arm."""

    key: CellKey
    """Its scout's, whether or not it has one."""
    workload: Workload
    cells: tuple[CellRecord, ...]
    """Its repeats. A scout stands here only where there are none."""
    counted: tuple[CellRecord, ...]
    is_peak: bool
    """The scout was fastest here."""
    is_most_within_slo: bool
    """A search ended here, and the repeats bore it out."""
    degradations: tuple[FallbackRecord, ...] = ()
    """Of the launches that its figures come from."""

    @property
    def degraded(self) -> str | None:
        return names(self.degradations)

    @property
    def is_scout_only(self) -> bool:
        return self.cells[0].key.is_scout

    @property
    def launches(self) -> int:
        return len({cell.launch for cell in self.counted})

    def values(self, metric: str) -> list[float]:
        if metric not in self._values:  # Verdicts and rows ask for each many times.
            found = (cell.value(metric) for cell in self.counted)
            self._values[metric] = [v for v in found if v is not None and math.isfinite(v)]
        return list(self._values[metric])

    @cached_property
    def _values(self) -> dict[str, list[float]]:
        return {}

    def estimate(self, metric: str) -> Interval | None:
        values = self.values(metric)
        return mean_interval(values) if values else None


def points(run: RunRecord, counted_if: str | None = None) -> list[Point]:
    """`counted_if` is the exclusion of the cells that count. By default, trusted ones do."""
    groups: dict[CellKey, list[CellRecord]] = defaultdict(list)
    for cell in run.cells:
        groups[cell.key.model_copy(update={"repeat": SCOUT})].append(cell)
    seen, found = run.seen, []
    for key, group in groups.items():
        workload = run.recipe.workloads[key.workload]
        schedule = Schedule(key.arm, key.workload, workload, seen)
        # The scout's luck is why this level was chosen, so it must not be part of the figure.
        repeats = [cell for cell in group if not cell.key.is_scout]
        counted = tuple(cell for cell in repeats or group if cell.excluded_by == counted_if)
        # A gate excludes a repeat with failed requests, which still tells against its level.
        confirmed = all(schedule.meets([c.seen for c in cells]) for cells in (repeats, counted))
        point = Point(
            key=key,
            workload=workload,
            cells=tuple(repeats or group),
            counted=counted,
            is_peak=bool(repeats)
            and PEAK in workload.headline
            and schedule.peak == key.concurrency,
            is_most_within_slo=workload.search and confirmed,
            degradations=degradations(run, counted),
        )
        found.append(point)
    order = list(dict.fromkeys((key.arm, key.workload) for key in groups))
    return sorted(
        found,
        key=lambda p: (order.index((p.key.arm, p.key.workload)), p.key.level),
    )
