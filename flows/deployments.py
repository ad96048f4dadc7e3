"""The deployments, and serving them."""

from contextlib import ExitStack

from prefect import serve
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from k3repro.core.errors import InfrastructureError
from k3repro.core.progress import log
from k3repro.flows import api
from k3repro.flows.reproduce import reproduce


def deployments() -> list[RunnerDeployment]:
    # A module path finds the flow wherever the package is installed.
    default = reproduce.to_deployment("default", entrypoint_type=EntrypointType.MODULE_PATH)
    assert isinstance(default, RunnerDeployment)
    return [default]


def serve_deployments(host: str, port: int) -> None:
    """Serve until stopped, on the configured Prefect server or else on one started here."""
    with ExitStack() as stack:
        url = api.configured_url()
        if url is None:
            url = stack.enter_context(api.local_server(host, port))
        elif not api.is_reachable():
            raise InfrastructureError(
                f"Prefect at {url} does not answer; start it, or unset PREFECT_API_URL to have "
                "a local server started"
            )
        log.info(
            "Serving reproduce/default. In another terminal:\n\n"
            "  export PREFECT_API_URL=%s\n"
            "  prefect deployment run reproduce/default -p recipe=cpu-smoke --watch\n",
            url,
        )
        # With a limit of one, a second run waits its turn instead of finding the machine taken.
        serve(*deployments(), limit=1, print_starting_message=False, pause_on_shutdown=False)
