"""AMD's GPUs, through the kernel's files, because the host of a container need not have ROCm."""

import os
from pathlib import Path

from k3repro.core.errors import InfrastructureError
from k3repro.core.records import GpuRecord
from k3repro.machines.gpus.visibility import Device, visible
from k3repro.machines.kernel import kernel_text

SYS = Path("/sys")
DEV = Path("/dev")

_VRAM_HEAPS = (1, 2)
"""KFD's heap types for the memory that the CPU can and cannot address."""
_GET_ACCESS = "join the groups render and video, or give the container or job /dev/kfd and /dev/dri"


def read() -> list[GpuRecord]:
    return [device.record for device in _visible_devices()]


def cards() -> list[Path]:
    """amdgpu's folder for each GPU that `read` gives."""
    return [device.handle for device in _visible_devices()]


def _visible_devices() -> list[Device]:
    topology = SYS / "class/kfd/kfd/topology/nodes"
    if not topology.is_dir():
        raise InfrastructureError(
            "AMD's GPU driver is not loaded; use a machine with AMD Instinct GPUs, "
            "or load the driver: modprobe amdgpu"
        )
    if reason := _refusal(DEV / "kfd"):
        raise InfrastructureError(f"{DEV / 'kfd'} cannot be opened ({reason}); {_GET_ACCESS}")
    nodes = sorted(topology.glob("[0-9]*"), key=lambda node: int(node.name))
    devices = [device for node in nodes if (device := _device(node))]
    if not devices:
        raise InfrastructureError(f"AMD's driver has no GPU that can be opened; {_GET_ACCESS}")
    # HIP numbers what the ROCm runtime leaves, and reads CUDA's variable in place of its own.
    devices = visible(devices, "ROCR_VISIBLE_DEVICES")
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    return visible(devices, hip)


def _device(node: Path) -> Device | None:
    """None for a CPU, and for a GPU of another pod or job, which the topology lists too."""
    properties = _properties(node)
    render = f"renderD{properties.get('drm_render_minor')}"
    if not properties.get("simd_count") or _refusal(DEV / "dri" / render):
        return None
    card = SYS / "class/drm" / render / "device"
    pci_id = f"{properties.get('device_id', 0):04x}"
    # KFD gives the size of a partition, where amdgpu gives that of the whole card.
    banks = map(_properties, node.glob("mem_banks/*"))
    total = sum(b.get("size_in_bytes", 0) for b in banks if b.get("heap_type") in _VRAM_HEAPS)
    record = GpuRecord(
        # Only some cards have a product name.
        name=kernel_text(card / "product_name") or f"AMD GPU {pci_id}",
        pci_id=pci_id,
        architecture=_architecture(properties.get("gfx_target_version", 0)),
        memory_gib=round(total / 2**30, 2) if total else None,
        free_memory_gib=_free_gib(card, total),
        # The kernel's own amdgpu, unlike AMD's packaged one, has no version.
        driver=kernel_text(SYS / "module/amdgpu/version") or None,
        settings=_settings(_whole_card(card, properties)),
    )
    return Device(f"GPU-{properties.get('unique_id', 0):016x}", record, card)


def _whole_card(card: Path, properties: dict[str, int]) -> Path:
    """Only a card's first partition has its files. The others share its bus and device number."""
    if (card / "current_compute_partition").exists() or "location_id" not in properties:
        return card
    bus, device = properties["location_id"] >> 8, properties["location_id"] >> 3 & 0x1F
    first = SYS / f"bus/pci/devices/{properties.get('domain', 0):04x}:{bus:02x}:{device:02x}.0"
    return first if (first / "current_compute_partition").exists() else card


def _settings(card: Path) -> dict[str, str]:
    found = {
        "compute_partition": kernel_text(card / "current_compute_partition"),
        "memory_partition": kernel_text(card / "current_memory_partition"),
        "performance_level": kernel_text(card / "power_dpm_force_performance_level"),
        "iommu": kernel_text(card / "iommu_group/type"),
        "power_cap_w": _watts(card, "power1_cap"),
        "default_power_cap_w": _watts(card, "power1_cap_default"),
    }
    return {name: value for name, value in found.items() if value}


def _watts(card: Path, sensor: str) -> str:
    microwatts = "".join(map(kernel_text, sorted(card.glob(f"hwmon/*/{sensor}"))[:1]))
    return str(round(int(microwatts) / 10**6) or "") if microwatts.isdecimal() else ""


def _architecture(version: int) -> str | None:
    """90402 is gfx942, and 90010 is gfx90a."""
    major, minor, step = version // 10_000, version // 100 % 100, version % 100
    return f"gfx{major}{minor:x}{step:x}" if version else None


def _free_gib(card: Path, total_bytes: int) -> float | None:
    whole, used = (
        kernel_text(card / "mem_info_vram_total"),
        kernel_text(card / "mem_info_vram_used"),
    )
    if not (whole.isdecimal() and used.isdecimal()):
        return None
    return round(min(int(whole) - int(used), total_bytes or int(whole)) / 2**30, 2)


def _properties(folder: Path) -> dict[str, int]:
    pairs = (line.partition(" ") for line in kernel_text(folder / "properties").splitlines())
    return {name: int(value) for name, _, value in pairs if value.isdecimal()}


def _refusal(device: Path) -> str | None:
    """Why a device cannot be opened. Its permissions do not show what a cgroup forbids."""
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError as error:
        return error.strerror or str(error)
    return None
