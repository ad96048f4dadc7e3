"""The GPUs that a server started from this process would use, as their driver describes them."""

import re
from typing import Literal

from k3repro.core.records import GpuRecord
from k3repro.core.specs import Hardware
from k3repro.machines.gpus import amd, nvidia


def read_gpus(vendor: Literal["amd", "nvidia"]) -> list[GpuRecord]:
    """At least one GPU, or an `InfrastructureError` that says why there is none."""
    return amd.read() if vendor == "amd" else nvidia.read()


def is_model(gpu: GpuRecord, hardware: Hardware) -> bool:
    if gpu.pci_id and gpu.pci_id.lower() in map(str.lower, hardware.pci_ids):
        return True
    # Whole words, because a GB200 is not a B200.
    return any(
        re.search(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", gpu.name, re.IGNORECASE)
        for name in hardware.device_names
    )
