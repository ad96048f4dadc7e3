"""One AMD GPU's sensors, from amdgpu's files. Which of them exist depends on the card."""

import time
from pathlib import Path

from k3repro.core.telemetry import Sample
from k3repro.machines.kernel import kernel_text


def read(card: Path, node: int, gpu: int) -> Sample:
    time_s = time.monotonic()
    # A card's first partition has the sensors of the whole card, and the others have none.
    if kernel_text(card / "current_compute_partition") in ("DPX", "TPX", "QPX", "CPX"):
        return Sample(time_s, node, gpu)
    memory_gib = _number(card / "mem_info_vram_used", 2**30)
    hwmon = next(card.glob("hwmon/hwmon*"), None)
    if hwmon is None:
        return Sample(time_s, node, gpu, memory_gib=memory_gib)
    return Sample(
        time_s,
        node,
        gpu,
        # MI300 and later have the first, and earlier cards the second.
        power_w=_number(hwmon / "power1_input", 1e6) or _number(hwmon / "power1_average", 1e6),
        memory_gib=memory_gib,
        clock_mhz=_number(hwmon / "freq1_input", 1e6),
        memory_clock_mhz=_number(hwmon / "freq2_input", 1e6),
        # amdgpu's numbers are fixed: 1 is the edge, which MI300 lacks, and 2 is the junction.
        temperature_c=_number(hwmon / "temp2_input", 1e3),
    )


def _number(path: Path, per_unit: float) -> float | None:
    text = kernel_text(path)
    # All 32 bits set means "unknown". As microwatts or hertz it would pass for a reading.
    return int(text) / per_unit if text.isdecimal() and int(text) != 2**32 - 1 else None
