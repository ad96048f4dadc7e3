"""Which level of a sweep is its peak, and whether the sweep reached it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev

from k3repro.core.statistics import mean_interval, ratio_interval

_WORTH_FINDING = 1.05
"""A level that may beat the peak by half of a verdict's tolerance."""
_TOO_NOISY = 0.07
"""Beyond it, a few repeats could not show such a lead either."""
_RISE = 1.02
_RISE_OF_A_SHORT_STEP = 0.1
"""As a power of the step, so that levels which lie close together can still show a rise."""
_UNLUCKY_SCOUT = 0.9
_GENTLE_RISE = 1.03


@dataclass(frozen=True)
class Throughputs:
    """Output tok/s by concurrency. A level without a figure is in neither mapping.

    Scouts can be shorter than repeats, and slower for it, so like is compared with like.
    """

    scouts: Mapping[int, float]
    repeats: Mapping[int, Sequence[float]]

    @cached_property
    def scouted(self) -> int | None:
        """Where the scout was fastest. Of equals, the lowest."""
        return max(sorted(self.scouts), key=self.scouts.__getitem__, default=None)

    @cached_property
    def peak(self) -> int | None:
        """The scout's choice, unless repeats refute it. Always taking their best would flatter."""
        if not self.repeats:
            return self.scouted
        if self.scouted in self.repeats and not any(map(self._refutes, self.repeats)):
            return self.scouted
        return max(sorted(self.repeats), key=lambda level: fmean(self.repeats[level]))

    @property
    def is_rising(self) -> bool:
        """The peak is at the highest level that has a figure, and clear of all below."""
        peak, levels = self.peak, {*self.scouts, *self.repeats}
        if peak is None or peak < max(levels):
            return False
        return all(self._rises(level, peak) for level in levels - {peak})

    @property
    def is_lower_bound(self) -> bool:
        if self.is_rising or (self.repeats and self.scouted not in (None, *self.repeats)):
            return True
        # The scout's choice stays until it is refuted, which takes more than to show a rise.
        top = max((*self.scouts, *self.repeats), default=None)
        is_compared = top in self.repeats and len(self.repeats) > 1 and self.may_rise
        return is_compared and top != self.peak and Throughputs({}, self.repeats).is_rising

    @property
    def may_rise(self) -> bool:
        """The scouts rose over their last doubling, and the highest shows no clear fall.

        A gentle rise gains less in one step than a scout's noise, so one step cannot end it.
        """
        top = max(self.scouts, default=0)
        half = max((level for level in self.scouts if 2 * level <= top), default=None)
        if half is None or self.scouts[top] < _UNLUCKY_SCOUT * max(self.scouts.values()):
            return False
        return self.scouts[top] > _GENTLE_RISE * self.scouts[half]

    def has_gap_beside(self, peak: int, listed: Sequence[int]) -> bool:
        """The next listed level on either side has no figure, and so may be the better."""
        below = max((level for level in listed if level < peak), default=peak)
        above = min((level for level in listed if level > peak), default=peak)
        return not {below, above} <= {*self.scouts, *self.repeats}

    @property
    def rivals(self) -> list[int]:
        """The levels without repeats whose scouts say that they may be better, fastest first."""
        peak = self.peak or 0
        bars = [self.scouts[peak]] if peak in self.scouts else []
        if (own := self.repeats.get(peak)) and (high := mean_interval(own).high):
            bars.append(max(high, fmean(own) * _RISE))
        found = (level for level in self.scouts if level not in self.repeats)
        faster = [level for level in found if self.scouts[level] > min(bars, default=0)]
        return sorted(faster, key=lambda level: (-self.scouts[level], level))

    def in_doubt(self, scout_share: float) -> list[int]:
        """The levels whose scouts, at the noise that the repeats show, leave the peak open."""
        peak, several = self.peak, [values for values in self.repeats.values() if len(values) > 1]
        if peak is None or peak not in self.repeats or not several:
            return []
        noise = math.sqrt(fmean((stdev(v) / fmean(v)) ** 2 for v in several))
        if noise > _TOO_NOISY:
            return []
        unlucky = fmean(self.repeats[peak]) / (1 + 2 * noise / math.sqrt(scout_share))
        scouted = sorted(self.scouts.keys() - self.repeats.keys(), reverse=True)
        found = [level for level in scouted if self.scouts[level] > unlucky * _WORTH_FINDING]
        # At the top a smaller lead matters, since it would make the peak a lower bound.
        top = max(self.scouts, default=0)
        if self.may_rise and top in scouted and self.scouts[top] > unlucky * _GENTLE_RISE:
            found.append(top)
        # One lucky scout below the top must not be all that says the curve has flattened.
        if Throughputs({}, self.repeats).is_rising and peak > max(scouted, default=0):
            found += [level for level in scouted if not self._rises(level, peak)]
        return found

    def _refutes(self, level: int) -> bool:
        """Its repeats are surely faster, or their mean lies above the chosen level's interval."""
        assert self.scouted is not None
        theirs, own = self.repeats[level], self.repeats[self.scouted]
        is_above = fmean(theirs) > (mean_interval(own).high or own[0])
        return is_above or (ratio_interval(theirs, own).low or 0) > 1

    def _rises(self, level: int, top: int) -> bool:
        if level in self.scouts and top in self.scouts and not {level, top} <= self.repeats.keys():
            gain = self.scouts[top] / self.scouts[level]
        else:
            gain = self._figure(top) / self._figure(level)
        return bool(gain > min(_RISE, (top / level) ** _RISE_OF_A_SHORT_STEP))

    def _figure(self, level: int) -> float:
        return fmean(self.repeats[level]) if level in self.repeats else self.scouts[level]
