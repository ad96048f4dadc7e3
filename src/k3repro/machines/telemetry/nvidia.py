"""One NVIDIA GPU's sensors, through NVML."""

import time
from collections.abc import Callable

import pynvml

from k3repro.core.telemetry import Sample
from k3repro.machines.gpus.nvidia import optional


def read(handle: object, node: int, gpu: int) -> Sample:
    def number(query: Callable[..., int], *arguments: int, per_unit: int = 1) -> float | None:
        value = optional(query, handle, *arguments)
        return None if value is None else value / per_unit

    # First, so that the time is the counter's own however slow the other queries are.
    energy_j = number(pynvml.nvmlDeviceGetTotalEnergyConsumption, per_unit=1000)
    time_s = time.monotonic()
    memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return Sample(
        time_s,
        node,
        gpu,
        # Since Ampere, the plain query is the mean of the last second, and so trails the load.
        power_w=_instant_power_w(handle) or number(pynvml.nvmlDeviceGetPowerUsage, per_unit=1000),
        energy_j=energy_j,
        memory_gib=memory.used / 2**30 if memory else None,
        clock_mhz=number(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=number(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
        temperature_c=number(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
    )


def _instant_power_w(handle: object) -> float | None:
    fields = optional(pynvml.nvmlDeviceGetFieldValues, handle, [pynvml.NVML_FI_DEV_POWER_INSTANT])
    if not fields or fields[0].nvmlReturn != pynvml.NVML_SUCCESS:
        return None
    return float(fields[0].value.uiVal) / 1000
