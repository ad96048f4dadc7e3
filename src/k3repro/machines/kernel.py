"""What the kernel says of this machine, and its settings that decide speed."""

import platform
import re
from collections.abc import Iterable
from pathlib import Path

ROOT = Path("/")


def read_kernel_settings() -> dict[str, str]:
    """One that cannot be read is left out."""
    cpus, memory = ROOT / "sys/devices/system/cpu", ROOT / "sys/kernel/mm"
    idle_states = (
        state / "name"
        for state in cpus.glob("cpu0/cpuidle/state*")
        if kernel_text(state / "disable") == "0"
    )
    found = {
        # The rest of a kernel's name may be its owner's.
        "kernel": _first(r"^(\d+\.\d+(?:\.\d+)?(?:-\d+)?)", platform.release()),
        "numa_balancing": kernel_text(ROOT / "proc/sys/kernel/numa_balancing"),
        "numa_nodes": str(len([*ROOT.glob("sys/devices/system/node/node[0-9]*")]) or ""),
        "cpu_governor": _distinct(cpus.glob("cpufreq/policy*/scaling_governor")),
        "cpu_idle_states": _distinct(idle_states),
        "smt": {"0": "off", "1": "on"}.get(kernel_text(cpus / "smt/active"), ""),
        "transparent_hugepages": _first(
            r"\[(\w+)\]", kernel_text(memory / "transparent_hugepage/enabled")
        ),
    }
    return {name: value for name, value in found.items() if value}


def _distinct(files: Iterable[Path]) -> str:
    return ",".join(sorted(set(map(kernel_text, files)) - {""}))


def _first(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""


def boot_id() -> str:
    """The same for two processes only if they run on the same machine."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def cpu_model() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        name, _, value = line.partition(":")
        if name.strip() == "model name":
            return value.strip()
    return platform.machine()


def kernel_text(path: Path) -> str:
    """Empty where the kernel refuses, as it does for a GPU outside this process's cgroup."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
