"""One night at a time on a machine, and only the newest of those that are due."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import (
    FlowRunFilter,
    FlowRunFilterDeploymentId,
    FlowRunFilterExpectedStartTime,
)
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext

from k3repro.core.errors import InfrastructureError
from k3repro.core.files import try_lock
from k3repro.core.progress import step
from k3repro.machines.machine_lock import open_shared_lock

_POLL_S = 10
_BY_SCHEDULE = "auto-scheduled"


@contextmanager
def turn_of_this_night() -> Iterator[str | None]:
    """Yields why the night is skipped, or None while it has its turn.

    Prefect's own limit would hold a killed night's slot for minutes. This lock frees at once.
    """
    context = FlowRunContext.get()
    assert context and context.flow_run
    with os.fdopen(open_shared_lock("k3repro-nightly.lock")) as lock:
        if _BY_SCHEDULE in context.flow_run.tags:
            yield _wait(context.flow_run, lock.fileno())
        elif try_lock(lock.fileno()):
            yield None
        else:
            raise InfrastructureError(
                "another night is running on this machine; wait for it to end, or cancel it"
            )


def _wait(flow_run: FlowRun, lock: int) -> str | None:
    if (reason := why_obsolete(flow_run)) or try_lock(lock):
        return reason
    with step("Waiting for an earlier night to end"):
        while not (reason := why_obsolete(flow_run)) and not try_lock(lock):
            time.sleep(_POLL_S)
    return reason


def why_obsolete(flow_run: FlowRun) -> str | None:
    assert flow_run.deployment_id
    since = FlowRunFilter(
        deployment_id=FlowRunFilterDeploymentId(any_=[flow_run.deployment_id]),
        expected_start_time=FlowRunFilterExpectedStartTime(
            after_=flow_run.expected_start_time, before_=datetime.now(UTC)
        ),
    )
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment(flow_run.deployment_id)
        due = client.read_flow_runs(flow_run_filter=since)
    if not any(schedule.active for schedule in deployment.schedules):
        return "Its schedule has been switched off."
    others = (one for one in due if one.expected_start_time != flow_run.expected_start_time)
    return "A later night is due." if any(_BY_SCHEDULE in one.tags for one in others) else None
