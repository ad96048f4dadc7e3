"""Everything that can be found wrong without a download, reported at once."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from k3repro.core.errors import InfrastructureError, K3ReproError
from k3repro.core.paths import cache_dir
from k3repro.core.records import MachineRecord
from k3repro.core.specs import Recipe
from k3repro.engines.registry import not_launchable
from k3repro.machines.folders import scratch_folder
from k3repro.machines.kernel import boot_id
from k3repro.machines.machine_lock import holding_machine
from k3repro.machines.nodes import Node, allocated_nodes
from k3repro.machines.ports import LOOPBACK
from k3repro.machines.site import Host, Site
from k3repro.tasks.doctor.endpoint import endpoint_findings
from k3repro.tasks.doctor.findings import Finding, as_error, log_warnings, on_node, problem
from k3repro.tasks.doctor.supplies import supply_findings
from k3repro.tasks.doctor.survey import Survey, SurveyRequest, survey
from k3repro.tasks.serve.endpoint import narrowed_to_endpoint, why_no_logit_checks


@dataclass(frozen=True)
class Checkup:
    findings: list[Finding]
    recipe: Recipe
    """With an endpoint, only the arm that the server runs is left."""
    site: Site | None


def preflight(recipe: Recipe, *, warn: bool = True) -> tuple[Recipe, Site]:
    """Raises one error that names every problem, each with its remedy."""
    examination = examine_machine(recipe)
    if error := as_error(examination.findings):
        raise error
    if warn:
        log_warnings(examination.findings)
    assert examination.site is not None
    return examination.recipe, examination.site


def examine_machine(recipe: Recipe) -> Checkup:
    if not (recipe.environment.is_launchable or recipe.server.endpoint):
        raise not_launchable(recipe.environment)
    findings: list[Finding] = []
    site, asked = None, recipe
    with ExitStack() as held:
        try:
            # Taking it also ends a killed run's server, which may hold the GPUs or the port.
            held.enter_context(holding_machine(f"recipe {recipe.name}"))
        except InfrastructureError as error:
            findings.append(problem("machine", error))
        try:
            if recipe.server.endpoint:
                recipe, site = narrowed_to_endpoint(recipe), _unseen_site(recipe)
                findings += endpoint_findings(asked, recipe)
            else:
                site = _survey_nodes(recipe, allocated_nodes(recipe.nodes), findings)
        except K3ReproError as error:
            findings.append(problem("endpoint" if recipe.server.endpoint else "nodes", error))
    findings += supply_findings(recipe, site.nodes if site else [Node()])
    if recipe.checks.logits is None and not recipe.checks.accuracy_is_enough:
        detail = "the recipe has none, so no cell will be trusted; set checks.logits.reference"
        if recipe.server.abilities and why_no_logit_checks(recipe):
            detail = "no cell will be trusted, unless checks.accuracy has a floor and is `enough`"
        findings.append(Finding(topic="checks", outcome="warning", detail=detail))
    return Checkup(findings, recipe, site)


def _unseen_site(recipe: Recipe) -> Site:
    """An endpoint's hardware cannot be read, and is never counted from flags."""
    return Site(MachineRecord(accelerator=recipe.hardware.accelerator), (Host(Node()),))


def _survey_nodes(recipe: Recipe, nodes: Sequence[Node], findings: list[Finding]) -> Site:
    surveys = _ask(recipe, nodes)
    for node, found in zip(nodes, surveys, strict=True):
        findings += on_node(node.name, found.findings)
    # The node that this process is on becomes rank 0, so that the server can stay on loopback.
    ranked = sorted(zip(nodes, surveys, strict=True), key=lambda item: item[1].boot_id != boot_id())
    is_local = ranked[0][1].boot_id == boot_id()
    if not is_local and recipe.server.host == LOOPBACK:
        raise InfrastructureError(
            "k3repro runs outside the allocation's nodes, and cannot reach a server on their "
            "loopback; start it with sbatch, or open the server with --set server.host=0.0.0.0"
        )
    records = tuple(found.node for _, found in ranked)
    machine = MachineRecord(
        accelerator=recipe.hardware.accelerator,
        gpu_count=sum(len(record.gpus) for record in records),
        node_count=len(records),
        nodes=records,
    )
    hosts = tuple(
        Host(
            Node(node.name, len(nodes) > 1 and found.node.has_rdma), found.interface, found.address
        )
        for node, found in ranked
    )
    return Site(machine, hosts, is_local)


def _ask(recipe: Recipe, nodes: Sequence[Node]) -> list[Survey]:
    if len(nodes) == 1:
        return [survey(nodes[0], SurveyRequest(recipe=recipe))]
    addresses = [node.slurm_address() for node in nodes]
    # A new folder tells a shared cache from one that only has the same path on every node.
    with scratch_folder() as fresh, ThreadPoolExecutor() as pool:
        shared = (str(fresh), *(model.path for model in recipe.models if model.path))
        questions = [
            SurveyRequest(recipe=recipe, peer=addresses[index - 1], shared_paths=shared)
            for index in range(len(nodes))
        ]
        try:
            return list(pool.map(survey, nodes, questions))
        except InfrastructureError as error:
            if "No such file" not in str(error) and "No module" not in str(error):
                raise
            raise InfrastructureError(
                f"{error}; {sys.prefix} and {cache_dir()} must be shared by all nodes"
            ) from None
