"""Which flags to launch next. It follows from the results so far, so a killed search can go on.

One flag changes at a time, on top of the best so far. Each flag first gets the value that lies
furthest from its own, which shows soonest whether it matters. One that has gained gets its other
values at once, and the others' come last.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from k3repro.core.engine_flags import Scalar
from k3repro.core.statistics import BETWEEN_LAUNCHES, Interval, ratio_interval
from k3repro.core.tuning import Purpose

CONFIRMATIONS = 2
LEAST_GAIN = 0.03
"""A candidate that gains less does not take the lead, or flags would ride along by luck."""
_ATTEMPTS_TO_CONFIRM = 2

Changes = Mapping[str, Scalar]


@dataclass(frozen=True)
class Candidate:
    purpose: Purpose
    changes: Changes
    flag: str | None = None
    """The one in which it differs from the best before it."""


@dataclass(frozen=True)
class Result:
    values: Sequence[float] = ()
    """The goal's figure in each repeat."""
    lost: str | None = None
    """Why it cannot win, whatever its figure."""
    run_id: str | None = None

    @property
    def mean(self) -> float:
        return 0 if self.lost or not self.values else fmean(self.values)


@dataclass
class Search:
    start: Mapping[str, object]
    """The arm's flags."""
    space: Mapping[str, Sequence[Scalar]]
    why_ruled_out: Callable[[Changes], str | None] = lambda changes: None
    history: list[tuple[Candidate, Result]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._best = Candidate("start", {}), Result()
        self._gains: dict[str, float] = {}
        """For each flag that has been launched, its largest change, as a logarithm."""
        self._untried = {
            flag: [
                one for one in dict.fromkeys(values) if not _same(one, self.start.get(flag, False))
            ]
            for flag, values in self.space.items()
        }

    def next(self, launches_left: float = math.inf) -> Candidate | None:
        purposes = {candidate.purpose for candidate, _ in self.history}
        if "start" not in purposes:
            return Candidate("start", {})
        may_try = "confirm" not in purposes and launches_left >= 1 + CONFIRMATIONS
        while may_try and (candidate := self._most_promising()):
            if not (reason := self.why_ruled_out(candidate.changes)):
                return candidate
            self.add(candidate, Result(lost=reason))
        if not self._best[0].changes:
            return None
        due = [Candidate("confirm", self._best[0].changes), Candidate("confirm-start", {})]
        due = [one for one in due if not self._result(one.purpose).mean]
        if not due:
            return None
        attempts = sum(one == due[0] for one, _ in self.history)
        may_repeat = attempts < _ATTEMPTS_TO_CONFIRM and launches_left >= len(due)
        return due[0] if may_repeat or not attempts else None

    def add(self, candidate: Candidate, result: Result) -> None:
        self.history.append((candidate, result))
        if candidate.purpose == "start":
            self._best = candidate, result
        if not (flag := candidate.flag):
            return
        self._untried[flag].remove(candidate.changes[flag])
        if not result.mean:
            if result.run_id:  # It has had its first turn.
                self._gains.setdefault(flag, 0)
            return
        gain = math.log(result.mean / self._best[1].mean)
        takes_the_lead = gain > math.log1p(LEAST_GAIN)
        if takes_the_lead or self._gains.get(flag, 0) <= 0:
            self._gains[flag] = (
                gain if takes_the_lead else min(self._gains.get(flag, 0), -abs(gain))
            )
        if takes_the_lead:
            self._best = candidate, result

    @property
    def gain(self) -> Interval | None:
        """The winner over the start, both on a fresh launch with fresh prompts."""
        winner, start = self._result("confirm"), self._result("confirm-start")
        if not (winner.mean and start.mean):
            return None
        return ratio_interval(winner.values, start.values, [BETWEEN_LAUNCHES] * 2)

    @property
    def winner(self) -> Changes:
        """Empty if the start stays."""
        gain = self.gain
        return self._best[0].changes if gain and (gain.low or 0) > 1 else {}

    @property
    def why_unconfirmed(self) -> str | None:
        """If a candidate led, and it or the start then could not be measured again."""
        return self._result("confirm").lost or self._result("confirm-start").lost

    @property
    def untried(self) -> dict[str, list[Scalar]]:
        return {flag: values for flag, values in self._untried.items() if values}

    def _result(self, purpose: Purpose) -> Result:
        own = (result for one, result in reversed(self.history) if one.purpose == purpose)
        return next(own, Result())

    def _most_promising(self) -> Candidate | None:
        def rank(flag: str) -> tuple[int, float]:
            if flag not in self._gains:
                return 1, 0
            return 0 if self._gains[flag] > 0 else 2, -abs(self._gains[flag])

        if (flag := min(self.untried, key=rank, default=None)) is None:
            return None
        changes = self._best[0].changes
        own = changes.get(flag, self.start.get(flag))
        choose = min if flag in self._gains else max
        value = choose(self._untried[flag], key=lambda other: _distance(own, other))
        return Candidate("try", {**changes, flag: value}, flag)


def _same(one: object, other: object) -> bool:
    """To Python, 0 is False."""
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def _distance(one: object, other: object) -> float:
    if isinstance(one, int | float) and isinstance(other, int | float) and min(one, other) > 0:
        return abs(math.log(one / other))
    return 0
