"""What a night will run, and which entries cannot run at all."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from k3repro.analysis.budget import require_enough
from k3repro.analysis.regression.metrics import watched_metrics
from k3repro.core.errors import BadInput
from k3repro.core.matrix import Job
from k3repro.core.nightly import Entry
from k3repro.core.records import RunRecord
from k3repro.environments.loading.matrices import Matrix, Planned
from k3repro.tasks.provision.latest import why_no_latest


@dataclass(frozen=True)
class EntryResult:
    """What came of one entry, before it is judged."""

    name: str
    entry: Entry
    run: RunRecord | None = None
    error: str | None = None


@dataclass(frozen=True)
class Night:
    name: str
    matrix: Matrix
    planned: list[Planned]
    refused: list[EntryResult]

    def job(self, planned: Planned) -> Job:
        return Job(
            night=self.name,
            name=planned.name,
            recipe=planned.entry.recipe,
            overrides=planned.entry.settings,
            latest=planned.entry.track == "latest",
            folder=str(self.matrix.tree.folder),
            time_limit_s=planned.time_limit_s,
            start_by=datetime.now(UTC) + timedelta(seconds=self.matrix.queue_wait_s),
        )


def plan_night(matrix: Matrix) -> Night:
    planned, refused = [], []
    for name, written in matrix.file.entries.items():
        try:
            planned.append(_checked(matrix, matrix.planned(name)))
        except BadInput as error:
            latest = isinstance(written, dict) and written.get("track") == "latest"
            entry = Entry(recipe="", track="latest" if latest else "pinned")
            refused.append(EntryResult(name, entry, error=str(error)))
    night = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    return Night(night, matrix, planned, refused)


def _checked(matrix: Matrix, planned: Planned) -> Planned:
    if planned.entry.track == "latest" and (problem := why_no_latest(planned.recipe)):
        raise matrix.refusal(("entries", planned.name, "track"), problem)
    try:
        watched_metrics(planned.recipe, planned.entry)
    except BadInput as error:
        raise matrix.refusal(("entries", planned.name, "watch"), error) from None
    try:
        require_enough(planned.recipe)
    except BadInput as error:
        raise matrix.refusal(("entries", planned.name, "overrides"), error) from None
    return planned
