"""A provisioned engine, and running code in its interpreter."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from k3repro import NO_TELEMETRY
from k3repro.core.errors import InfrastructureError
from k3repro.core.paths import cache_dir
from k3repro.core.progress import step
from k3repro.core.records import EngineRecord
from k3repro.core.specs import Environment
from k3repro.environments.packages import normalised
from k3repro.tasks.process.diagnosis import cause_of_exit
from k3repro.tasks.process.supervised import Command, last_log_line, run_to_end
from k3repro.tasks.provision.plugin import PACKAGE, Plugin, stage_plugin
from k3repro.tasks.provision.runtime import Invocation, Runtime
from k3repro.tasks.provision.venv import VenvRuntime

ENGINE_ENV = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONSAFEPATH": "1",
    # The weights are on disk by now, and the engine must not look for newer ones.
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": NO_TELEMETRY["HF_HUB_DISABLE_TELEMETRY"],
    "DO_NOT_TRACK": NO_TELEMETRY["DO_NOT_TRACK"],
}


@dataclass(frozen=True)
class Engine:
    environment: Environment
    runtime: Runtime
    plugin: Plugin

    def command(self, module: str, arguments: Sequence[str], env: Mapping[str, str]) -> Command:
        invocation = Invocation(module, arguments, self.plugin.folder, {**ENGINE_ENV, **env})
        return self.runtime.command(invocation)

    def call(self, job: str, title: str, /, **arguments: object) -> Any:
        """Run one of the jobs in `environments/engine`, and return its JSON answer."""
        with scratch_folder() as scratch:
            request, answer, log_path = (scratch / name for name in ("in.json", "out.json", "log"))
            request.write_text(json.dumps(arguments))
            paths = [str(request), str(answer)]
            command = self.command(f"{PACKAGE}.{job}", paths, self.environment.env)
            with step(title, lambda: last_log_line(log_path)):
                status = run_to_end(command, log_path)
            if status != 0 or not answer.is_file():
                cause = cause_of_exit(status, log_path)
                raise InfrastructureError(f"the engine's {job} job {cause}")
            return json.loads(answer.read_text())


def provision_engine(environment: Environment) -> Engine:
    runtime = VenvRuntime(environment)
    runtime.install()
    return Engine(environment, runtime, stage_plugin())


def inspect_engine(engine: Engine) -> EngineRecord:
    found = engine.call("inventory", f"Reading what is installed in {engine.environment.name}")
    return EngineRecord(
        runtime=engine.environment.runtime,
        python=found["python"],
        plugin_sha256=engine.plugin.sha256,
        installed={
            normalised(name): version for name, version in sorted(found["packages"].items())
        },
        locked=engine.runtime.locked_packages(),
    )


def require_locked(engine: Engine, record: EngineRecord) -> None:
    if differences := record.differences:
        raise InfrastructureError(
            f"the engine differs from its lock: {'; '.join(differences[:5])}. "
            f"To mend it, {engine.runtime.repair_hint()}."
        )


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that both this process and the engine can write."""
    parent = cache_dir() / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)
