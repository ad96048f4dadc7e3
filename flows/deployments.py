"""The deployments, and serving them."""

from contextlib import ExitStack

from prefect import serve
from prefect.client.orchestration import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound

from k3repro.core.errors import BadInput, InfrastructureError
from k3repro.core.progress import log
from k3repro.environments.loading.matrices import load_matrix
from k3repro.flows.nightly import nightly
from k3repro.flows.reproduce import reproduce
from k3repro.flows.support import prefect_api
from k3repro.flows.support.deployment import module_deployment
from k3repro.flows.support.schedule import check_matrix, scheduled
from k3repro.flows.tune import tune


def deployments() -> list[RunnerDeployment]:
    """Neither has a schedule."""
    unset = {"matrix": None, "exchange": None}
    return [
        module_deployment(reproduce, "default"),
        module_deployment(nightly, "default", parameters=unset),
    ]


def serve_deployments(
    host: str, port: int, nightly_matrix: str | None = None, exchange: str | None = None
) -> None:
    """Serve until stopped, on the configured Prefect server or else on one started here."""
    matrix = load_matrix(nightly_matrix, exchange) if nightly_matrix else None
    if matrix:
        check_matrix(matrix)
    with ExitStack() as stack:
        url = prefect_api.configured_url()
        if url is None:
            url = stack.enter_context(prefect_api.local_server(host, port))
        elif not prefect_api.is_reachable():
            raise InfrastructureError(
                f"Prefect at {url} does not answer; start it, or unset PREFECT_API_URL to have "
                "a local server started"
            )
        on_demand, night = deployments()
        night = scheduled(matrix, "default", exchange) if matrix else night
        pool = _unschedule_unless_pooled(night.full_name)
        if pool and matrix:
            raise BadInput(
                f'{night.full_name} is deployed to the work pool "{pool}"; to serve it from here, '
                f"first run `prefect deployment delete {night.full_name}`"
            )
        if pool:
            log.info("%s stays with the work pool %s.", night.full_name, pool)
        elif matrix:
            log.info("%s runs at %s, %s.", night.full_name, matrix.file.cron, matrix.timezone)
        else:
            log.info("%s runs only on request; --nightly MATRIX schedules it.", night.full_name)
        log.info(
            "Serving reproduce/default. In another terminal:\n\n"
            "  export PREFECT_API_URL=%s\n"
            "  prefect deployment run reproduce/default -p recipe=cpu-smoke --watch\n",
            url,
        )
        offered = [*([] if pool else [night]), module_deployment(tune, "default"), on_demand]
        # With a limit of one, a second run waits its turn instead of finding the machine taken.
        serve(*offered, limit=1, print_starting_message=False, pause_on_shutdown=False)


def _unschedule_unless_pooled(name: str) -> str | None:
    """Prefect would keep an earlier `serve`'s schedule. Gives the pool that has the deployment."""
    with get_client(sync_client=True) as client:
        try:
            earlier = client.read_deployment_by_name(name)
        except ObjectNotFound:
            return None
        if not earlier.work_pool_name:
            for schedule in earlier.schedules:
                client.delete_deployment_schedule(earlier.id, schedule.id)
        return earlier.work_pool_name
