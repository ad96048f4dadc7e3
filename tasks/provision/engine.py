"""A provisioned engine, and running code in its interpreter."""

import json
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from k3repro.core.errors import InfrastructureError
from k3repro.core.paths import cache_dir
from k3repro.core.progress import step
from k3repro.core.records import EngineRecord
from k3repro.core.secrets import is_credential, redact_text
from k3repro.core.specs import Environment
from k3repro.core.withheld import is_withheld, real_variables, was_passed
from k3repro.environments.loading.packages import normalised
from k3repro.environments.loading.rules import simulation_problem
from k3repro.machines.diagnosis import cause_of_exit
from k3repro.machines.folders import temporary_folder
from k3repro.machines.nodes import Node
from k3repro.machines.supervised import Command, last_log_line, run_to_end
from k3repro.machines.use_notes import IMAGES, VOLUMES, keys_of, note_use
from k3repro.tasks.provision.container import ContainerRuntime, likely_tool, working_tool
from k3repro.tasks.provision.host import HostRuntime
from k3repro.tasks.provision.plugin import PACKAGE, Plugin, stage_plugin
from k3repro.tasks.provision.runtime import Invocation, Runtime
from k3repro.tasks.provision.venv import VenvRuntime

# Long enough for a self-test that compiles its kernels. One that hangs must not hold a rental.
_JOB_TIMEOUT_S = 3600

# No PYTHONSAFEPATH: the scripts that AITER runs to generate kernels import their neighbours.
ENGINE_ENV = {
    "PYTHONUNBUFFERED": "1",
    # The weights are on disk by now, and the engine must not look for newer ones.
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}


@dataclass(frozen=True)
class Engine:
    environment: Environment
    runtime: Runtime
    plugin: Plugin
    nodes: Sequence[Node] = (Node(),)
    """Jobs run on the first."""

    @property
    def is_installed(self) -> bool:
        return all(map(self.runtime.is_installed, self.nodes))

    def command(
        self,
        module: str,
        arguments: Sequence[str],
        env: Mapping[str, str],
        *,
        name: str,
        reads: Sequence[Path] = (),
        writes: Sequence[Path] = (),
        uses_gpus: bool = False,
    ) -> Command:
        """A withheld variable is only inherited, so its value is in nothing that is shown."""
        passed = [key for key, value in env.items() if is_withheld(key, value)]
        shown = {key: value for key, value in {**ENGINE_ENV, **env}.items() if key not in passed}
        invocation = Invocation(
            module, arguments, self.plugin.folder, name, shown, reads, writes, uses_gpus, passed
        )
        command = self.runtime.command(invocation)
        return replace(command, inherited={**command.inherited, **real_variables(env)})

    def call(
        self,
        job: str,
        title: str,
        /,
        *,
        env: Mapping[str, str] | None = None,
        reads: Sequence[Path] = (),
        writes: Sequence[Path] = (),
        uses_gpus: bool = False,
        **arguments: object,
    ) -> Any:
        """Run one of the jobs in `environments/engine`, and return its JSON answer."""
        with scratch_folder() as scratch:
            request, answer, log_path = (scratch / name for name in ("in.json", "out.json", "log"))
            request.write_text(json.dumps(arguments))
            command = self.command(
                f"{PACKAGE}.{job}",
                [str(request), str(answer)],
                self.environment.env if env is None else env,
                name=f"k3repro-{job}-{secrets.token_hex(6)}",
                reads=reads,
                writes=[scratch, *writes],
                uses_gpus=uses_gpus,
            )
            with step(title, lambda: last_log_line(log_path)):
                status = run_to_end(
                    self.nodes[0].place(command), log_path, timeout_s=_JOB_TIMEOUT_S
                )
            if (
                status != 0 or answer not in scratch.iterdir()
            ):  # Listing it refreshes an NFS client.
                cause = cause_of_exit(status, log_path)
                raise InfrastructureError(f"the engine's {job} job {cause}")
            return json.loads(answer.read_text())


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
        if problem := simulation_problem(name):
            raise InfrastructureError(f"the engine's environment sets {name}: {problem}")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that both this process and the engine can write."""
    with temporary_folder("job", cache_dir() / "scratch") as folder:
        # NFS may turn a container's root into nobody. Only who knows its name can reach it.
        folder.chmod(0o711)
        yield open_folder(folder / secrets.token_hex(16))


def open_folder(path: Path) -> Path:
    path.mkdir()
    path.chmod(0o777)
    return path
