"""The `venv` runtime: a locked package list, installed into the cache."""

import json
import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from k3repro.core.errors import BadInput
from k3repro.core.files import json_sha256, locked, write_atomically
from k3repro.core.paths import cache_dir
from k3repro.core.progress import log, step
from k3repro.core.specs import Environment
from k3repro.environments.loading.packages import read_lock
from k3repro.machines.nodes import Node
from k3repro.machines.supervised import Command, last_log_line
from k3repro.runtimes.base import GPU_CHOICE, Invocation, Pins
from k3repro.runtimes.uv_tool import index_env, python_for, run_uv

TORCH_INDEX_VARIABLE = "K3REPRO_TORCH_INDEX"

# The engine sees nothing else of the user's shell: a stray SGLANG_* variable would change the
# result without changing the fingerprint, and a token could end up in its log.
_INHERITED = (
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "LD_LIBRARY_PATH",
    *GPU_CHOICE,
)
# Written last. A venv cannot be moved, so it is built in place and this marks it as whole.
_MARKER = "k3repro-built.json"


class VenvRuntime:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._pins = read_lock(Path(str(environment.lock)))
        cuda_lock = environment.cuda_torch_lock
        self._cuda_pins = read_lock(Path(cuda_lock)) if cuda_lock else {}
        self._python = python_for(environment)
        key = json_sha256([self._pins, self._cuda_pins, self._python, platform.machine()])
        self.folder = engines_dir() / f"{environment.name}-{key[:12]}"
        self._interpreter = self.folder / "bin" / "python"
        self._marker = self.folder / _MARKER
        self._log = _log_of(self.folder)

    def is_installed(self, node: Node) -> bool:
        """The cache is shared, so one build serves every node."""
        return self._marker.is_file() and self._interpreter.exists()

    def install(self, node: Node) -> None:
        with _building(self.folder) as descriptor:
            if self.is_installed(node):
                return
            _clear(self.folder)
            title = f"Building the engine {self._environment.name}, once, in {self.folder}"
            with step(title, lambda: last_log_line(self._log)):
                pins = self._build(descriptor)
            write_atomically(self._marker, json.dumps(pins).encode())

    def pins(self) -> Pins:
        return Pins(
            packages=json.loads(self._marker.read_text()),
            repair=f"delete {self.folder}, and the next run builds it again",
        )

    def command(self, invocation: Invocation) -> Command:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        search = (str(self._interpreter.parent), inherited.get("PATH", os.defpath))
        return Command(
            argv=[str(self._interpreter), "-m", invocation.module, *invocation.arguments],
            env={**invocation.env, "PYTHONPATH": str(invocation.plugin)},
            inherited=inherited | {"PATH": os.pathsep.join(search)},
        )

    def _build(self, lock: int) -> dict[str, str]:
        self._uv(lock, ["venv", "--no-project", "--python", self._python, str(self.folder)])
        pins = dict(self._pins)
        if self._environment.vendor == "cpu" and "torch" in pins:
            cpu_build = f"{pins['torch'].partition('+')[0]}+cpu"
            if self._install_cpu_torch(lock, cpu_build):
                pins["torch"] = cpu_build
            else:
                log.warning(
                    "PyPI's torch is a CUDA build, which is several GB larger. For the CPU build, "
                    f"set {TORCH_INDEX_VARIABLE}=https://download.pytorch.org/whl/cpu"
                )
                pins |= self._cuda_pins
        self._install(lock, pins, [], index_env())
        return pins

    def _install_cpu_torch(self, lock: int, version: str) -> bool:
        """From the index that the user named, or else from pip's own wheel folders."""
        named = os.environ.get(TORCH_INDEX_VARIABLE, "")
        # An address goes through the environment, since it may hold a password.
        if "://" in named:
            self._install(lock, {"torch": version}, [], {"UV_DEFAULT_INDEX": named})
            return True
        if named and not Path(named).expanduser().is_dir():
            raise BadInput(f"{TORCH_INDEX_VARIABLE}: {named} is no URL and no folder of wheels")
        for source in [named] if named else os.environ.get("PIP_FIND_LINKS", "").split():
            folder = Path(source).expanduser().absolute()
            if named or any(folder.glob(f"torch-{version}-{self._python_tag()}-*.whl")):
                self._install(lock, {"torch": version}, ["--no-index", "-f", str(folder)], {})
                return True
        return False

    def _python_tag(self) -> str:
        return "cp" + next(self.folder.glob("lib/python3.*")).name[6:].replace(".", "")

    def _install(
        self, lock: int, pins: Mapping[str, str], options: Sequence[str], env: Mapping[str, str]
    ) -> None:
        requirements = [f"{name}=={version}" for name, version in pins.items()]
        target = ["--python", str(self._interpreter), "--no-deps", "--only-binary", ":all:"]
        self._uv(lock, ["pip", "install", *target, *options, *requirements], env)

    def _uv(self, lock: int, arguments: list[str], env: Mapping[str, str] | None = None) -> None:
        run_uv(arguments, "the engine could not be built", self._log, env=env, holding=[lock])


def engines_dir() -> Path:
    return cache_dir() / "engines"


def remove_venv(folder: Path) -> None:
    with _building(folder):
        _clear(folder)


def _building(folder: Path) -> AbstractContextManager[int]:
    lock = folder.with_name(f"{folder.name}.lock")
    return locked(lock, "Waiting for another run to build the engine")


def _log_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.log")


def _clear(folder: Path) -> None:
    (folder / _MARKER).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    _log_of(folder).unlink(missing_ok=True)
