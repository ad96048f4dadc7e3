"""An installed engine, and running code in its interpreter."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from k3repro.core.errors import InfrastructureError
from k3repro.core.progress import step
from k3repro.core.records import EngineRecord
from k3repro.core.secrets import is_credential, redact_text
from k3repro.core.specs import Environment
from k3repro.core.withheld import is_withheld, real_variables, was_passed
from k3repro.environments.loading.packages import normalised
from k3repro.machines.diagnosis import OF_ANY_PROGRAM, LogSigns, diagnose
from k3repro.machines.folders import scratch_folder
from k3repro.machines.nodes import Node
from k3repro.machines.supervised import Command, last_log_line, run_to_end
from k3repro.runtimes.base import Invocation, Runtime
from k3repro.runtimes.plugin import PACKAGE, Plugin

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
    signs: LogSigns = OF_ANY_PROGRAM

    @cached_property
    def built(self) -> EngineRecord:
        """What is really there. It is read once, by a job on each node."""
        return inspect_engine(self)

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
            with step(title, lambda: last_log_line(log_path, ignored=self.signs.harmless)):
                status = run_to_end(
                    self.nodes[0].place(command), log_path, timeout_s=_JOB_TIMEOUT_S
                )
            if (
                status != 0 or answer not in scratch.iterdir()
            ):  # Listing it refreshes an NFS client.
                cause = diagnose(log_path, self.signs).of_exit(status)
                raise InfrastructureError(f"the engine's {job} job {cause}")
            return json.loads(answer.read_text())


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
