"""What `tune` searches, and how a run says that it was one of its trials."""

from typing import Annotated, Literal

from pydantic import Field

from k3repro.core.engine_flags import Scalar
from k3repro.core.spec_base import Name, Spec

Goal = Literal["peak", "stream", "slo"]
Purpose = Literal["start", "try", "confirm", "confirm-start"]
Space = dict[str, Annotated[list[Scalar], Field(min_length=1, max_length=32)]]


class Tuning(Spec):
    arm: Name | None = None
    """The arm whose flags are searched. Default: the first."""
    flags: Space = Field({}, max_length=32)
    """For each flag the values to try, with the flag that is likeliest to matter first. `false`
    leaves a flag out.
    """


class Trial(Spec):
    search: Name
    """The search's id."""
    purpose: Purpose
    """Whether it measured the start or a candidate, or the winner or the start anew."""
    changes: dict[str, Scalar] = {}
    """Its flags that differ from the start's."""
