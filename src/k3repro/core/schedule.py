"""Which cells an arm measures, and in what order. It follows from what has been measured so far,
so a resumed run takes up a search or a soak where it stopped.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from k3repro.core.workloads import PEAK, SCOUT, CellKey, Workload

SEARCH_RESOLUTION = 0.05
MOST_SOAK_CELLS = 2000

Level = float | None
"""A concurrency or a rate. A trace that has its own times has neither."""


@dataclass(frozen=True)
class Seen:
    """A cell that needs no more measuring. One that was skipped or spoilt has no figures."""

    duration_s: float = 0
    output_tok_s: float | None = None
    slo_attainment: float | None = None


def planned_cells(
    arm: str, workloads: Mapping[str, Workload], seen: Mapping[CellKey, Seen]
) -> Iterator[CellKey]:
    """Those that are done and those to come, as far as `seen` decides them."""
    for name, workload in workloads.items():
        yield from Schedule(arm, name, workload, seen).cells()


def projected_cells(
    arm: str,
    workloads: Mapping[str, Workload],
    seen: Mapping[CellKey, Seen],
    guess: Callable[[CellKey], Seen],
) -> list[CellKey]:
    """Every cell to come, if each turns out as `guess` says."""
    supposed, projected = dict(seen), []
    for name, workload in workloads.items():
        # A schedule looks at a cell only after it has yielded it, so one pass is enough.
        for key in Schedule(arm, name, workload, supposed).cells():
            if key not in supposed:
                supposed[key] = guess(key)
                projected.append(key)
    return projected


@dataclass(frozen=True)
class Schedule:
    """One workload on one arm."""

    arm: str
    name: str
    workload: Workload
    seen: Mapping[CellKey, Seen]

    def cells(self) -> Iterator[CellKey]:
        if self.workload.soak_s:
            return self._soak(self.workload.soak_s)
        if self.workload.search:
            return self._search()
        return self._scouted() if self.workload.headline else self._repeats(self._levels)

    @property
    def peak(self) -> int | None:
        """The concurrency at which the scout was fastest. Of equals, the lowest."""
        scouts = {level: self._scout(level) for level in sorted(self.workload.concurrency)}
        speeds = {level: s.output_tok_s for level, s in scouts.items() if s and s.output_tok_s}
        return max(speeds, key=speeds.__getitem__, default=None)

    @property
    def _levels(self) -> Sequence[Level]:
        return self.workload.concurrency or self.workload.rate or [None]

    def _key(self, level: Level, repeat: int) -> CellKey:
        closed = level is not None and self.workload.concurrency
        return CellKey(
            arm=self.arm,
            workload=self.name,
            concurrency=int(level or 0) if closed else None,
            rate=None if closed else level,
            repeat=repeat,
        )

    def _scout(self, level: Level) -> Seen | None:
        return self.seen.get(self._key(level, SCOUT))

    def _repeats(self, levels: Sequence[Level]) -> Iterator[CellKey]:
        """Interleaved, so that drift hits every level alike."""
        for repeat in range(1, self.workload.repeats + 1):
            yield from (self._key(level, repeat) for level in levels)

    def _scouted(self) -> Iterator[CellKey]:
        named = {level for level in self.workload.concurrency if level in self.workload.headline}
        wants_peak = PEAK in self.workload.headline
        if not named and not wants_peak:  # An override of the levels has left the headline behind.
            named = set(self.workload.concurrency)
        # A level that is repeated anyway needs a scout only to compete for the peak.
        scouted = [level for level in self.workload.concurrency if wants_peak or level not in named]
        yield from (self._key(level, SCOUT) for level in scouted)
        if wants_peak and all(map(self._scout, scouted)) and (peak := self.peak):
            named.add(peak)
        yield from self._repeats(sorted(named))

    def _search(self) -> Iterator[CellKey]:
        """Climb the listed levels until one misses, halve the gap, and confirm by repeats."""
        ladder = iter(sorted(self.workload.concurrency or self.workload.rate))
        met: list[float] = []
        missed: float | None = None
        while level := next(ladder, None) if missed is None else self._between(met, missed):
            yield self._key(level, SCOUT)
            if (scout := self._scout(level)) is None:
                return
            if self.meets([scout]):
                met.append(level)
            else:
                missed = level
        # A scout can be lucky, so a level that its repeats refute gives way to the next below.
        for level in reversed(met):
            keys = list(self._repeats([level]))
            yield from keys
            if any(key not in self.seen for key in keys):
                return
            repeats = [self.seen[key] for key in keys]
            # Repeats that were all skipped or spoilt refute nothing.
            if self.meets(repeats) or all(cell.slo_attainment is None for cell in repeats):
                return

    def _between(self, met: Sequence[float], missed: float) -> float | None:
        if not met or missed <= met[-1] * (1 + SEARCH_RESOLUTION):
            return None
        middle = math.sqrt(met[-1] * missed)
        middle = round(middle) if self.workload.concurrency else float(f"{middle:.3g}")
        return middle if met[-1] < middle < missed else None

    def meets(self, cells: Sequence[Seen]) -> bool:
        shares = [cell.slo_attainment for cell in cells if cell.slo_attainment is not None]
        slo = self.workload.slo
        return bool(slo and shares and fmean(shares) >= slo.attainment - 1e-9)

    def _soak(self, soak_s: float) -> Iterator[CellKey]:
        elapsed_s = 0.0
        for repeat in range(1, MOST_SOAK_CELLS + 1):
            yield (key := self._key(self._levels[0], repeat))
            cell = self.seen.get(key, Seen())
            elapsed_s += cell.duration_s
            if not cell.duration_s or elapsed_s >= soak_s:
                return
