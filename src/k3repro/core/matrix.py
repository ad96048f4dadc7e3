"""The file that says what a night runs, where and when, and one entry's job on one night."""

import json
from datetime import datetime

from pydantic import Field, JsonValue

from k3repro.core.nightly import Ending, Entry
from k3repro.core.record_base import Record
from k3repro.core.spec_base import Name, Spec

MOST_ENTRIES = 100


class MatrixEntry(Entry):
    pool: Name | None = None
    """By default, the name of the recipe's hardware."""
    time_limit: str = "8h"

    @property
    def settings(self) -> list[str]:
        """The environment comes first, since naming one undoes earlier changes to it."""
        named = [f"environment={json.dumps(self.environment)}"] if self.environment else []
        return [*named, *self.overrides]


class Notify(Spec):
    block: str
    on: list[Ending] = Field(["slower", "wrong", "infrastructure_failure"], min_length=1)


class MatrixFile(Spec):
    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    exchange: str | None = None
    """Where bundles come back. Without it, no entry leaves this machine."""
    worker_wait: str = "5m"
    """For a pool that has no worker."""
    queue_wait: str = "12h"
    """For a worker or a machine that is busy."""
    notify: Notify | None = None
    entries: dict[Name, JsonValue] = Field(min_length=1, max_length=MOST_ENTRIES)
    """Each is validated alone, so that a bad one costs only itself."""


class Job(Record):
    """All that a worker needs. It is a flow's parameter, so it holds no secret."""

    night: Name
    name: Name
    recipe: str
    overrides: list[str]
    latest: bool
    folder: str
    """The matrix's, from which relative paths start."""
    time_limit_s: float
    start_by: datetime
