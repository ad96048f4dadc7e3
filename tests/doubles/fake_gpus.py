"""What the vendors' drivers show of a machine with GPUs."""

import sys
import time
from pathlib import Path

import pynvml

MIB = 2**20
MI355X_BYTES = 309_220_868_096


class FakeNvml:
    """pynvml's own errors and structures, in front of B300s.

    GPU n has n GiB in use and draws 1000 + n watts. Its mean of the last second is 900 W.
    """

    def __init__(self, count=8):
        self.count = count
        self.failures = {}
        """An error code for a function's name, or for its name and a GPU's index."""
        self.sessions = 0
        self.in_mig_mode = set()
        self.power_caps_w = {}
        """By a GPU's index, where it is not the default."""

    def __getattr__(self, name):
        return getattr(pynvml, name)

    def _answer(self, name, index, value):
        code = self.failures.get((name, index), self.failures.get(name))
        if code or not self.sessions:
            raise pynvml.NVMLError(code or pynvml.NVML_ERROR_UNINITIALIZED)
        return value

    def nvmlInit(self):
        if code := self.failures.get("init"):
            raise pynvml.NVMLError(code)
        self.sessions += 1

    def nvmlShutdown(self):
        self.sessions = self._answer("shutdown", None, self.sessions - 1)

    def nvmlSystemGetDriverVersion(self):
        return self._answer("driver", None, "580.95.05")

    def nvmlDeviceGetCount(self):
        return self._answer("count", None, self.count)

    def nvmlDeviceGetHandleByIndex(self, index):
        return self._answer("handle", index, index)

    def nvmlDeviceGetUUID(self, index):
        return self._answer("uuid", index, f"GPU-ab{index}00000-1111-2222-3333-444444444444")

    def nvmlDeviceGetName(self, index):
        return self._answer("name", index, "NVIDIA B300 SXM6 AC")

    def nvmlDeviceGetPciInfo(self, index):
        return self._answer("pci", index, pynvml.nvmlPciInfo_t(pciDeviceId=0x318210DE))

    def nvmlDeviceGetCudaComputeCapability(self, index):
        return self._answer("capability", index, (10, 3))

    def nvmlDeviceGetMemoryInfo(self, index):
        total, used = 275_040 * MIB, index * 1024 * MIB
        return self._answer("memory", index, pynvml.c_nvmlMemory_t(total, total - used, used))

    def nvmlDeviceGetMigMode(self, index):
        return self._answer("mig", index, [int(index in self.in_mig_mode), 0])

    def nvmlDeviceGetEccMode(self, index):
        return self._answer("ecc", index, [1, 1])

    def nvmlDeviceGetEnforcedPowerLimit(self, index):
        return self._answer("cap", index, self.power_caps_w.get(index, 1100) * 1000)

    def nvmlDeviceGetPowerManagementDefaultLimit(self, index):
        return self._answer("cap", index, 1_100_000)

    def nvmlDeviceGetTotalEnergyConsumption(self, index):
        return self._answer("energy", index, round(time.monotonic() * (1000 + index) * 1000))

    def nvmlDeviceGetPowerUsage(self, index):
        return self._answer("power", index, 900_000)

    def nvmlDeviceGetFieldValues(self, index, ids):
        assert ids == [pynvml.NVML_FI_DEV_POWER_INSTANT]
        fields = (pynvml.c_nvmlFieldValue_t * 1)()
        fields[0].nvmlReturn = self.failures.get("instant", pynvml.NVML_SUCCESS)
        fields[0].value.uiVal = (1000 + index) * 1000
        return self._answer("fields", index, fields)

    def nvmlDeviceGetClockInfo(self, index, kind):
        clocks = {pynvml.NVML_CLOCK_SM: 2032, pynvml.NVML_CLOCK_MEM: 3996}
        return self._answer("clock", index, clocks[kind])

    def nvmlDeviceGetTemperature(self, index, sensor):
        return self._answer("temperature", index, {pynvml.NVML_TEMPERATURE_GPU: 60 + index}[sensor])


def write_amd_machine(root, count=10):
    """sys/ and dev/ of a machine with two CPUs and MI355Xs.

    GPU n has n GiB in use and draws 1000 + n watts.
    """
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {"dev/kfd": "", "sys/module/amdgpu/version": "6.14.14\n"}
    for cpu in range(2):
        files[f"{nodes}/{cpu}/properties"] = (
            "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0\n"
        )
    for gpu in range(count):
        minor = 128 + 8 * gpu
        node, card = f"{nodes}/{gpu + 2}", f"sys/class/drm/renderD{minor}/device"
        files |= {
            f"{node}/properties": (
                "cpu_cores_count 0\nsimd_count 1024\ngfx_target_version 90500\nvendor_id 4098\n"
                f"device_id 30115\ndrm_render_minor {minor}\nunique_id {0x0ABC000000000000 + gpu}\n"
            ),
            f"{node}/mem_banks/0/properties": f"heap_type 1\nsize_in_bytes {MI355X_BYTES}\n",
            f"{card}/product_name": "AMD Instinct MI355 OAM\n",
            f"{card}/mem_info_vram_total": f"{MI355X_BYTES}\n",
            f"{card}/mem_info_vram_used": f"{gpu * 1024 * MIB}\n",
            f"{card}/current_compute_partition": "SPX\n",
            f"{card}/current_memory_partition": "NPS1\n",
            f"{card}/power_dpm_force_performance_level": "auto\n",
            f"{card}/iommu_group/type": "identity\n",
            f"dev/dri/renderD{minor}": "",
        }
        sensors = {
            "power1_input": (1000 + gpu) * 10**6,
            "power1_cap": 1400 * 10**6,
            "power1_cap_default": 1400 * 10**6,
            "freq1_input": 2400 * 10**6,
            "freq2_input": 2000 * 10**6,
            "temp2_input": (60 + gpu) * 1000,
            "temp3_input": 45_000,
        }
        files |= {f"{card}/hwmon/hwmon{gpu}/{name}": f"{n}\n" for name, n in sensors.items()}
    write_files(root, files)


def write_partitioned_amd_machine(root, memory_mode="NPS1"):
    """Eight MI355Xs in CPX mode, which show as 64 GPUs. Only a card's first has its files."""
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {"dev/kfd": ""}
    for index in range(64):
        bus, part = 5 + 16 * (index // 8), index % 8
        files |= {
            f"{nodes}/{index}/properties": (
                "simd_count 128\ngfx_target_version 90500\ndevice_id 30115\ndomain 0\n"
                f"location_id {bus << 8 | part}\ndrm_render_minor {128 + index}\n"
            ),
            f"{nodes}/{index}/mem_banks/0/properties": (
                f"heap_type 1\nsize_in_bytes {MI355X_BYTES // 8}\n"
            ),
            f"dev/dri/renderD{128 + index}": "",
        }
        if part == 0:
            pci = f"sys/bus/pci/devices/0000:{bus:02x}:00.0"
            for card in (pci, f"sys/class/drm/renderD{128 + index}/device"):
                files[f"{card}/current_compute_partition"] = "CPX\n"
                files[f"{card}/current_memory_partition"] = f"{memory_mode}\n"
    write_files(root, files)


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def run_sampler(root, vendor, rank, gpu_count):
    """The real sampler, on these drivers. Each rank's clock is an hour ahead of the last's."""
    from k3repro.machines.gpus import amd
    from k3repro.machines.gpus import nvidia as gpus_nvidia
    from k3repro.machines.telemetry import nvidia, on_node

    amd.SYS, amd.DEV = Path(root, "sys"), Path(root, "dev")
    gpus_nvidia.pynvml = nvidia.pynvml = FakeNvml()
    monotonic = time.monotonic
    time.monotonic = lambda: monotonic() + 3600 * int(rank)
    on_node.main(vendor, int(rank), int(gpu_count))


if __name__ == "__main__":
    run_sampler(*sys.argv[1:])
