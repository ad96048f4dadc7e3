"""The Prefect task for the gates."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.core.records import RunRecord
from k3repro.expectations.outcome import gated
from k3repro.tasks.run.journal import Run


@task(cache_policy=NO_CACHE)
def gate(run: Run) -> RunRecord:
    return gated(run.record, run.folder, "failed" if run.record.error else None)
