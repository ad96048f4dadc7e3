"""The `container` runtime: an image, run by digest, under Docker or Podman."""

import csv
import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from k3repro.core.errors import DownloadError, InfrastructureError
from k3repro.core.files import json_sha256
from k3repro.core.paths import cache_dir
from k3repro.core.progress import step
from k3repro.core.specs import Environment
from k3repro.machines.nodes import Node
from k3repro.machines.supervised import (
    Command,
    environment_without_secrets,
    last_log_line,
    run_to_end,
)
from k3repro.runtimes.base import GPU_CHOICE, Invocation, Pins
from k3repro.runtimes.image_registry import repository

_TOOLS = ("docker", "podman")
RDMA_DEVICES = Path("/dev/infiniband")
CGROUPS = Path("/sys/fs/cgroup")
# The most that Linux allows. With -1, Docker is left with systemd's default, and some pairs of
# Podman and runtime allow a single task.
MOST_TASKS = 4_194_304
# A compiler that was killed leaves these behind. AITER breaks a lock only if no process has its
# owner's number, and a new container gives out the same numbers again. `lock_*.h` is no lock.
_STALE_LOCKS = (
    r"-type f \( -name lock -o -name '*.lock' -o -name 'lock_*' ! -name '*.*' "
    r"-o -name 'lock_fmoe_tune_*' -o -name '*lock*.steal' -o -name .ninja_lock \)"
)
# An image may have a PYTHONPATH of its own, which `--env` would replace.
_PREPEND_PLUGIN = 'PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}" exec "$@"'


def working_tool(environment: Environment) -> str:
    """The first container tool that can really run something: Docker's client alone cannot."""
    causes = []
    for tool in _candidates(environment):
        if shutil.which(tool) is None:
            causes.append(f"{tool} is not installed")
            continue
        try:
            Node().output([tool, "ps", "--quiet"], timeout_s=20)
        except InfrastructureError as error:
            causes.append(str(error))
        else:
            return tool
    raise InfrastructureError(
        f"no container runtime works ({'; '.join(causes)}); install or start one, or, in a pod "
        "that already has the engine, use --set environment.runtime=host"
    )


def likely_tool(environment: Environment) -> str:
    """The same without running anything."""
    candidates = _candidates(environment)
    return next(filter(shutil.which, candidates), candidates[0])


def _candidates(environment: Environment) -> tuple[str, ...]:
    return _TOOLS if environment.container_tool == "auto" else (environment.container_tool,)


class ContainerRuntime:
    def __init__(self, environment: Environment, tool: str, rdma: bool = False) -> None:
        assert environment.image is not None
        self._environment, self._tool, self._rdma = environment, tool, rdma
        # Only a plan that is printed before `lock` has run can have no digest.
        digest = environment.digest
        self.image = f"{repository(environment.image)}@{digest}" if digest else environment.image

    @property
    def volumes(self) -> dict[str, str]:
        """Of compiled kernels, by their folders in the container."""
        return {
            folder: f"k3repro-jit-{json_sha256([self.image, folder])[:16]}"
            for folder in self._environment.jit_paths
        }

    def is_installed(self, node: Node) -> bool:
        return bool(self.local_digests(node))

    def local_digests(self, node: Node) -> list[str]:
        """The digests under which the image is stored on the node, for its own repository."""
        template = "{{range .RepoDigests}}{{println .}}{{end}}"
        try:
            listed = node.output([self._tool, "image", "inspect", "--format", template, self.image])
        except InfrastructureError:
            return []
        own = repository(self.image)
        # Docker leaves its own registry's name out.
        return [
            digest
            for name, _, digest in (line.partition("@") for line in listed.split())
            if own in (name, f"docker.io/{name}", f"docker.io/library/{name}")
            or name.endswith(f"/{own}")
        ]

    def install(self, node: Node) -> None:
        if self.is_installed(node):
            return
        log_path = cache_dir() / "engines" / f"pull-{node.name or 'here'}.log"
        log_path.unlink(missing_ok=True)
        # The tool may need a proxy's or a credential helper's secrets. No container starts here.
        pull = Command([self._tool, "pull", self.image], inherited=dict(os.environ))
        where = f" on {node.name}" if node.name else ""
        with step(f"Pulling {self.image}{where}", lambda: last_log_line(log_path)):
            status = run_to_end(node.place(pull), log_path)
        if status != 0:
            cause = last_log_line(log_path, width=500)
            kind = InfrastructureError if "no space left" in cause.lower() else DownloadError
            raise kind(f"{self.image} could not be pulled: {cause}\nThe whole log is {log_path}")

    def pins(self) -> Pins:
        return Pins(image=self.image)

    def command(self, invocation: Invocation) -> Command:
        name = invocation.name
        argv = [self._tool, "run", "--rm", f"--name={name}", "--pull=never"]
        # With the host's network the server binds to its loopback, and with its IPC namespace the
        # ranks have all of its shared memory.
        argv += ["--network=host", "--ipc=host"]
        argv += ["--workdir=/"]  # An image's own holds checkouts that would shadow its packages.
        if self._tool == "podman":
            # SELinux would deny the mounts, and a proxy's address may hold a password.
            argv += ["--security-opt=label=disable", "--http-proxy=false"]
        else:
            argv += ["--init"]  # As process 1, Python would ignore SIGTERM.
        if not self._is_rootless or _systemd_limits_own_tasks():
            argv += [f"--pids-limit={MOST_TASKS}"]  # Podman's default is 2,048, threads included.
        if invocation.uses_gpus:
            argv += self._device_options()
        argv += self._mount_options(invocation)
        argv += [f"--env={key}={value}" for key, value in invocation.env.items()]
        argv += [f"--env={key}" for key in invocation.passed]
        argv += [*self._environment.container_options, "--entrypoint=sh", self.image]
        argv += [
            "-c",
            self._entry_script(invocation),
            str(invocation.plugin),
            self._environment.interpreter,
        ]
        at_once = ["--time=0"] if self._tool == "podman" else []
        return Command(
            argv=[*argv, "-m", invocation.module, *invocation.arguments],
            inherited=environment_without_secrets(),
            cleanup=[self._tool, "rm", "--force", *at_once, name],
        )

    @property
    def _is_rootless(self) -> bool:
        return self._tool == "podman" and os.getuid() != 0

    def _entry_script(self, invocation: Invocation) -> str:
        """Only the run that holds the machine uses its GPUs, so no live build owns a lock."""
        folders = " ".join(self._environment.jit_paths)
        if not (folders and invocation.uses_gpus):
            return _PREPEND_PLUGIN
        return f"find {folders} {_STALE_LOCKS} -delete 2>/dev/null; {_PREPEND_PLUGIN}"

    def _device_options(self) -> Iterator[str]:
        vendor, podman = self._environment.vendor, self._tool == "podman"
        if vendor == "cpu":
            return
        if vendor == "amd":
            yield from ("--device=/dev/kfd", "--device=/dev/dri", "--cap-add=SYS_PTRACE")
            # Without root, only the user's own membership of `video` and `render` opens them.
            yield "--group-add=keep-groups" if self._is_rootless else "--group-add=video"
            yield "--security-opt=seccomp=unconfined"
        else:
            yield "--device=nvidia.com/gpu=all" if podman else "--gpus=all"
        if self._rdma:
            yield from (f"--device={RDMA_DEVICES}", "--cap-add=IPC_LOCK")
            if not self._is_rootless:  # Only root may raise a limit.
                yield "--ulimit=memlock=-1"
        # With no value, each is passed on only if it is set on the node.
        yield from (f"--env={name}" for name in GPU_CHOICE)

    def _mount_options(self, invocation: Invocation) -> Iterator[str]:
        for path in dict.fromkeys((invocation.plugin, *invocation.reads)):
            yield _mount("type=bind", f"src={path}", f"dst={path}", "readonly")
        for path in invocation.writes:
            yield _mount("type=bind", f"src={path}", f"dst={path}")
        # A new volume starts as a copy of the image's folder, so prebuilt kernels stay in place.
        for folder, volume in self.volumes.items():
            yield _mount("type=volume", f"src={volume}", f"dst={folder}")


def _systemd_limits_own_tasks() -> bool:
    """Podman without root limits tasks only through the user's systemd, on cgroups v2.

    Elsewhere, as in most Slurm jobs, it sets no limit, and may refuse to start if asked for one.
    """
    user = os.getuid()
    manager = CGROUPS / f"user.slice/user-{user}.slice/user@{user}.service"
    try:
        return "pids" in (manager / "cgroup.controllers").read_text().split()
    except OSError:
        return False


def _mount(*fields: str) -> str:
    """Both tools read this option as a CSV row, which is how a path may hold a comma."""
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(fields)
    return f"--mount={row.getvalue()}"
