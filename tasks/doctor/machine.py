"""The hardware in use, read from the machine."""

import os
import platform
from pathlib import Path

import psutil

from k3repro.core.records import MachineRecord
from k3repro.core.specs import Hardware


def read_machine(hardware: Hardware) -> MachineRecord:
    return MachineRecord(
        accelerator=hardware.accelerator,
        gpu_count=0,
        node_count=1,
        cpu_model=_cpu_model(),
        cpu_cores=len(os.sched_getaffinity(0)),
        memory_gib=round(psutil.virtual_memory().total / 2**30, 1),
    )


def _cpu_model() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        name, _, value = line.partition(":")
        if name.strip() == "model name":
            return value.strip()
    return platform.machine()
