"""The variables that hide GPUs from a process, such as CUDA_VISIBLE_DEVICES."""

import os
from dataclasses import dataclass
from typing import Any

from k3repro.core.errors import InfrastructureError
from k3repro.core.records import GpuRecord


@dataclass(frozen=True)
class Device:
    uuid: str
    record: GpuRecord
    handle: Any = None
    """What its sensors are read through."""


def visible(devices: list[Device], variable: str) -> list[Device]:
    """Those that the variable lists, in its order. An entry that names none ends the list."""
    value = os.environ.get(variable)
    if value is None:
        return devices
    chosen: list[int] = []
    for entry in value.split(","):
        index = _index(devices, entry.strip())
        if index is None:
            break
        if index in chosen:
            # PyTorch then counts no GPU at all.
            raise InfrastructureError(f'{variable}="{value}" names a GPU twice; name each once')
        chosen.append(index)
    if not chosen:
        raise InfrastructureError(
            f'{variable}="{value}" hides every GPU; unset it, or list indices below {len(devices)}'
        )
    return [devices[index] for index in chosen]


def _index(devices: list[Device], entry: str) -> int | None:
    if entry.isdecimal():
        return int(entry) if int(entry) < len(devices) else None
    # A UUID may be cut short, so long as it still names one GPU.
    prefix = entry.lower()
    matches = [i for i, device in enumerate(devices) if device.uuid.lower().startswith(prefix)]
    return matches[0] if prefix.startswith("gpu-") and len(matches) == 1 else None
