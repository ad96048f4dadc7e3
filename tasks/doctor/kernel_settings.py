"""The kernel's settings that decide speed. One that cannot be read is left out."""

import platform
import re
from collections.abc import Iterable
from pathlib import Path

from k3repro.tasks.doctor.gpus_amd import kernel_text

ROOT = Path("/")


def read_kernel_settings() -> dict[str, str]:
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
