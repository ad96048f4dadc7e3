"""Job: what a process of the engine may use, as seen from inside its container or job."""

import contextlib
import os
import resource
import shutil
from pathlib import Path

from . import job
from .inventory import file_text

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")


def limits() -> dict[str, object]:
    threads = os.cpu_count() or 1
    # psutil, which SGLang asks, counts cores in the same way.
    siblings = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology/thread_siblings_list")
    shared = Path("/dev/shm")
    return {
        "cores": len({file_text(path) for path in siblings}) or threads,
        "threads": threads,
        "allowed_cpus": _cpuset(),
        "pins_cpus": os.environ.get("SGLANG_SET_CPU_AFFINITY"),
        "most_tasks": min([*_cgroup_task_limits(), *_user_task_limits()], default=None),
        "shared_memory_bytes": shutil.disk_usage(shared).total if shared.is_dir() else 0,
    }


def _cpuset() -> list[int]:
    """A process may widen the mask that it inherits, as from taskset, but not past its cpuset."""
    with contextlib.suppress(OSError):  # A sandbox may forbid the call.
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    return sorted(os.sched_getaffinity(0))


def _cgroup_task_limits() -> list[int]:
    """Those of its group and of all above it. A container sees its own group as the top one."""
    files = []
    for line in file_text(_OWN_GROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "pids"):  # Version 2, or version 1.
            group = Path(path.lstrip("/"))
            files += [_CGROUPS / controllers / one / "pids.max" for one in (group, *group.parents)]
    return [int(text) for text in map(file_text, files) if text.isdecimal()]


def _user_task_limits() -> list[int]:
    """`ulimit -u` binds all but the machine's own root. A rootless container's root is a user."""
    is_root = os.getuid() == 0 and file_text(Path("/proc/self/uid_map")).split()[:2] == ["0", "0"]
    limit, _ = resource.getrlimit(resource.RLIMIT_NPROC)
    return [] if is_root or limit == resource.RLIM_INFINITY else [limit]


if __name__ == "__main__":
    job.run(limits)
