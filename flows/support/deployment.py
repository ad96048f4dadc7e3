"""Making a deployment of a flow, for a process that has k3repro installed."""

from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType


def module_deployment(flow: Flow[..., Any], name: str, **options: Any) -> RunnerDeployment:
    # A module path finds the flow wherever the package is installed.
    deployment = flow.to_deployment(name, entrypoint_type=EntrypointType.MODULE_PATH, **options)
    assert isinstance(deployment, RunnerDeployment)
    return deployment


def applied(deployment: RunnerDeployment) -> UUID:
    deployment_id = deployment.apply()
    assert isinstance(deployment_id, UUID)
    return deployment_id
