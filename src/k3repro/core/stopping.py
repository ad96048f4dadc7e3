"""Repeats that go on until a figure is known: their keys in a recipe, and when they end."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from k3repro.core.spec_base import Name, Spec
from k3repro.core.statistics import Interval, mean_interval

TOLERANCE = 0.1
"""Of a verdict, unless the user gives another."""
_WIDENING = 1.5

Count = Annotated[int, Field(ge=1, le=100)]


class Question(Spec):
    """A claim that a level's repeats should settle.

    It stands in the recipe, so that a run's cells follow from its record alone.
    """

    arm: Name
    """The arm that the claim is about. A claim about an arm or level that the run lacks is ignored.
    """
    at: Annotated[int, Field(ge=1)] | Literal["peak"]
    """A concurrency, or `peak`."""
    metric: Literal["output_tok_s", "stream_tok_s", "prefill_tok_s", "ttft_p50_ms"] = "output_tok_s"
    """The metric that is claimed."""
    value: float = Field(gt=0)
    """The claimed figure, in that metric's unit."""
    up_to: float | None = Field(None, gt=0)
    """Makes the claim a range, from `value` to this."""
    over_baseline: bool = False
    """Whether the value is a ratio to the baseline arm. Only that arm takes more repeats, because
    it runs last.
    """

    def hangs_on(self, found: Interval) -> bool:
        """Whether the interval reaches both inside and outside the claim's tolerance."""
        if found.low is None or found.high is None:
            return True
        return any(found.low < edge < found.high for edge in band(self.value, self.up_to))


class Repeats(Spec):
    least: int = Field(3, ge=3, le=100)
    """The repeats that every level gets."""
    most: Count = 5
    """The most repeats that a level gets while its interval is wider than `precision`."""
    precision: float = Field(0.02, gt=0, lt=1)
    """A level stops once the 95% interval of its output throughput reaches no further than this to
    either side, as a share of the mean.
    """
    settle: list[Question] = Field([], max_length=64)
    """Claims that are worth more repeats."""
    most_to_settle: Count = 8
    """The most repeats that a level gets while the verdict on one of those claims is open. Fewer
    than `most` add nothing.
    """

    @property
    def limit(self) -> int:
        return max(self.most, self.most_to_settle) if self.settle else self.most

    def is_tight(self, values: Sequence[float]) -> bool:
        found = mean_interval(values)
        return found.n >= self.least and (found.half_width or 0) <= self.precision * found.mean

    def reach(self, values: Sequence[float]) -> float:
        """Of their interval, as a share of the mean.

        Repeats that stop once they agree, or once they settle a claim, often do so by luck, and
        Student's interval then holds the truth only about 91% of the time. So a tight one is given
        as `precision`, and any other is widened.
        """
        found = mean_interval(values)
        own = (found.half_width or 0) / abs(found.mean or 1)
        return self.precision if own <= self.precision else own * _WIDENING


def band(value: float, up_to: float | None, tolerance: float = TOLERANCE) -> tuple[float, float]:
    """What counts as the claimed value, or range."""
    return value * (1 - tolerance), (up_to or value) * (1 + tolerance)
