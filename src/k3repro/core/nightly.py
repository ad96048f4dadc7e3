"""A nightly regression: the matrix that says what runs, and what each night leaves behind."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from k3repro.core.record_base import Record
from k3repro.core.spec_base import Name, Spec

NIGHT_VERSION = 1
MOST_WATCHED = 10
FEWEST_NIGHTS = 5
"""Of history, for a metric to be judged."""

Track = Literal["pinned", "latest"]
Ending = Literal["fine", "slower", "wrong", "infrastructure_failure"]


class Entry(Spec):
    recipe: str
    """A shipped name, or a file. A relative path starts from the matrix's folder."""
    environment: str | None = None
    """A shipped name, or a file. Default: the recipe's."""
    overrides: list[str] = []
    """Changes to the recipe, as `--set` takes them."""
    track: Track = "pinned"
    """`latest` moves the environment to the newest engine each night. `pinned` leaves it as it is.
    """
    watch: list[str] = Field([], max_length=MOST_WATCHED)
    """The metrics that may raise an alarm. Default: the first arm's main ones."""


class MetricFinding(Record):
    """One metric on one night. A change is a share of the baseline, with its 95% interval."""

    metric: str
    value: float
    watched: bool
    alarm: bool = False
    baseline: float | None = None
    """None while there is too little history."""
    history: int = 0
    change: float | None = None
    low: float | None = None
    high: float | None = None
    last_good_run: str | None = None
    first_bad_run: str | None = None


class EntryOutcome(Record):
    """How one entry ended on one night."""

    format_version: int = NIGHT_VERSION
    night: Name
    entry: Name
    track: Track
    at: datetime
    outcome: Ending
    message: str
    run_id: str | None = None
    series: str | None = None
    fix_states: dict[str, str] = {}
    findings: tuple[MetricFinding, ...] = ()
    last_good_run: str | None = None
    first_bad_run: str | None = None
    differences: tuple[str, ...] = ()
    """Between the fingerprints of those two."""


class Acceptance(Record):
    """A person's word that the level of this run is the new normal."""

    format_version: int = NIGHT_VERSION
    run_id: str
    reason: str
    at: datetime
