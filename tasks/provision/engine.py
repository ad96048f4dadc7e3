"""Installing a recipe's engine, and making sure that it is the pinned one."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from k3repro.core.engine_flags import flag_rules
from k3repro.core.errors import InfrastructureError
from k3repro.core.records import EngineRecord
from k3repro.core.secrets import is_credential, redact_text
from k3repro.core.specs import Environment
from k3repro.core.withheld import was_passed
from k3repro.environments.loading.packages import normalised
from k3repro.machines.nodes import Node
from k3repro.machines.use_notes import IMAGES, VOLUMES, keys_of, note_use
from k3repro.runtimes.base import Runtime
from k3repro.runtimes.container import ContainerRuntime, likely_tool, working_tool
from k3repro.runtimes.engine import Engine
from k3repro.runtimes.host import HostRuntime
from k3repro.runtimes.plugin import stage_plugin
from k3repro.runtimes.venv import VenvRuntime


def describe_engine(
    environment: Environment, nodes: Sequence[Node] = (Node(),), *, probe: bool = True
) -> Engine:
    """The engine, whether or not it is installed. Without `probe`, no program is run."""
    runtime: Runtime
    if environment.runtime == "container":
        tool = working_tool(environment) if probe else likely_tool(environment)
        runtime = ContainerRuntime(environment, tool, rdma=all(node.has_rdma for node in nodes))
    else:
        runtime = (VenvRuntime if environment.runtime == "venv" else HostRuntime)(environment)
    if probe:
        note_use(engine_keys(environment))
    return Engine(environment, runtime, stage_plugin(), nodes)


def engine_keys(environment: Environment) -> set[str]:
    """Of all that `prune` must leave for this engine."""
    if environment.runtime == "container":
        stored = ContainerRuntime(environment, likely_tool(environment))
        return {f"{IMAGES}/{stored.image}", *(f"{VOLUMES}/{v}" for v in stored.volumes.values())}
    if environment.runtime == "venv":
        return keys_of([VenvRuntime(environment).folder])
    return keys_of([Path(shutil.which(environment.interpreter) or environment.interpreter)])


def provision_engine(environment: Environment, nodes: Sequence[Node] = (Node(),)) -> Engine:
    engine = describe_engine(environment, nodes)
    for node in nodes:
        engine.runtime.install(node)
    return engine


def inspect_engine(engine: Engine) -> EngineRecord:
    """What is really there, which must be the same on every node."""
    first, *others = (_inspect(replace(engine, nodes=[node])) for node in engine.nodes)
    for node, other in zip(engine.nodes[1:], others, strict=True):
        if (other.installed, other.versions) != (first.installed, first.versions):
            raise InfrastructureError(
                f"nodes {engine.nodes[0].name} and {node.name} have different engines; "
                "install the same one on both"
            )
    return first


def _inspect(engine: Engine) -> EngineRecord:
    where = f" on {engine.nodes[0].name}" if engine.nodes[0].name else ""
    found = engine.call("inventory", f"Reading what is in {engine.environment.name}{where}")
    pins = engine.runtime.pins()
    return EngineRecord(
        runtime=engine.environment.runtime,
        python=found["python"],
        plugin_sha256=engine.plugin.sha256,
        installed={normalised(name): pin for name, pin in sorted(found["packages"].items())},
        locked=pins.packages,
        image=pins.image,
        versions=found["versions"],
        variables={
            name: redact_text(value)
            for name, value in found["variables"].items()
            if not is_credential(name, value) and not was_passed(name)
        },
        unverified=pins.unverified,
    )


def require_locked(engine: Engine, record: EngineRecord) -> None:
    """Refuse an engine that is not the pinned one, or that would make its figures up."""
    if differences := record.differences:
        raise InfrastructureError(
            f"the engine differs from its lock: {'; '.join(differences[:5])}. "
            f"To mend it, {engine.runtime.pins().repair}."
        )
    if "sglang" not in record.installed:
        raise InfrastructureError(
            f"{engine.environment.interpreter} has no SGLang; set environment.interpreter to the "
            "Python that has"
        )
    for name in record.variables:
        if problem := flag_rules(engine.environment.engine).why_forbidden(name):
            raise InfrastructureError(f"the engine's environment sets {name}: {problem}")
