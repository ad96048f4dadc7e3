"""NVIDIA's GPUs, through NVML."""

import os
from collections.abc import Callable
from typing import Any

import pynvml

from k3repro.core.errors import InfrastructureError
from k3repro.core.records import GpuRecord
from k3repro.machines.gpus.visibility import Device, visible

_GIVE_GPUS = "use a machine with NVIDIA GPUs, and ask for them in a container or job"
LEAVE_MIG = "turn it off with `sudo nvidia-smi -mig 0`, or ask for whole GPUs"
_REMEDIES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: f"{_GIVE_GPUS}, or install the driver",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: f"{_GIVE_GPUS}, or load the driver: modprobe nvidia",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "reboot, so that the updated driver is loaded",
    pynvml.NVML_ERROR_NO_PERMISSION: "get read and write access to /dev/nvidia*",
}


def read() -> list[GpuRecord]:
    try:
        return [device.record for device in _open_devices()]
    finally:
        optional(pynvml.nvmlShutdown)


def open_handles() -> list[object]:
    """NVML's handle for each GPU that `read` gives. NVML stays open, so that they stay valid."""
    return [device.handle for device in _open_devices()]


def _open_devices() -> list[Device]:
    try:
        pynvml.nvmlInit()
        devices = _devices()
    except pynvml.NVMLError as error:
        remedy = _REMEDIES.get(error.value, "see what nvidia-smi and dmesg report")
        raise InfrastructureError(f"NVIDIA's driver cannot be used ({error}); {remedy}") from None
    if not devices:
        raise InfrastructureError(f"NVIDIA's driver shows this process no GPU; {_GIVE_GPUS}")
    if os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-"):
        raise InfrastructureError(
            f"CUDA_VISIBLE_DEVICES names a part of a GPU in MIG mode; {LEAVE_MIG}"
        )
    return visible(devices, "CUDA_VISIBLE_DEVICES")


def _devices() -> list[Device]:
    driver = optional(pynvml.nvmlSystemGetDriverVersion)
    devices = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        except pynvml.NVMLError as error:
            # The count includes GPUs that belong to another job, which CUDA does not number.
            if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
                continue
            raise
        devices.append(Device(pynvml.nvmlDeviceGetUUID(handle), _record(handle, driver), handle))
    return devices


def _record(handle: object, driver: str | None) -> GpuRecord:
    pci = optional(pynvml.nvmlDeviceGetPciInfo, handle)
    memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    capability = optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    return GpuRecord(
        name=pynvml.nvmlDeviceGetName(handle),
        # The vendor's id is the lower 16 bits.
        pci_id=f"{pci.pciDeviceId >> 16:04x}" if pci else None,
        architecture=f"sm{capability[0]}{capability[1]}" if capability else None,
        memory_gib=round(memory.total / 2**30, 2) if memory else None,
        free_memory_gib=round(memory.free / 2**30, 2) if memory else None,
        driver=driver,
        settings=_settings(handle),
    )


def _settings(handle: object) -> dict[str, str]:
    settings = {}
    switches = {"mig": pynvml.nvmlDeviceGetMigMode, "ecc": pynvml.nvmlDeviceGetEccMode}
    for name, query in switches.items():
        if modes := optional(query, handle):  # The current one, and the one after a reset.
            settings[name] = "on" if modes[0] else "off"
    caps = {
        "power_cap_w": pynvml.nvmlDeviceGetEnforcedPowerLimit,
        "default_power_cap_w": pynvml.nvmlDeviceGetPowerManagementDefaultLimit,
    }
    for name, query in caps.items():
        if milliwatts := optional(query, handle):
            settings[name] = str(round(milliwatts / 1000))
    return settings


def optional(query: Callable[..., Any], *arguments: object) -> Any:
    """Virtual and partitioned GPUs refuse some queries."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
