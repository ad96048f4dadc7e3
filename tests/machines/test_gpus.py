import shutil

import pynvml
import pytest
import yaml

from k3repro.core.errors import InfrastructureError
from k3repro.core.records import GpuRecord
from k3repro.core.specs import Hardware
from k3repro.machines.gpus import amd as gpus_amd
from k3repro.machines.gpus import nvidia
from k3repro.machines.gpus.discovery import is_model, read_gpus
from tests.doubles.fake_gpus import MI355X_BYTES, FakeNvml, write_amd_machine
from tests.support import ROOT

NODES = "sys/class/kfd/kfd/topology/nodes"
HARDWARE = [
    Hardware(name=path.stem, **yaml.safe_load(path.read_text()))
    for path in (ROOT / "environments/hardware").glob("*.yaml")
]


@pytest.fixture(autouse=True)
def show(monkeypatch):
    for prefix in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{prefix}_VISIBLE_DEVICES", raising=False)

    def set_variables(**values):
        for prefix, value in values.items():
            monkeypatch.setenv(f"{prefix}_VISIBLE_DEVICES", value)

    return set_variables


@pytest.fixture
def nvml(monkeypatch):
    monkeypatch.setattr(nvidia, "pynvml", FakeNvml())
    return nvidia.pynvml


@pytest.fixture
def amd(tmp_path, monkeypatch):
    write_amd_machine(tmp_path)
    monkeypatch.setattr(gpus_amd, "SYS", tmp_path / "sys")
    monkeypatch.setattr(gpus_amd, "DEV", tmp_path / "dev")
    return tmp_path


def indices(vendor):
    return [round(gpu.memory_gib - gpu.free_memory_gib) for gpu in read_gpus(vendor)]


def models(gpu):
    return [hardware.name for hardware in HARDWARE if is_model(gpu, hardware)]


def test_an_nvidia_gpu(nvml):
    gpus = read_gpus("nvidia")
    assert len(gpus) == 8
    assert gpus[1] == GpuRecord(
        name="NVIDIA B300 SXM6 AC",
        pci_id="3182",
        architecture="sm103",
        memory_gib=268.59,
        free_memory_gib=267.59,
        driver="580.95.05",
        settings={"mig": "off", "ecc": "on", "power_cap_w": "1100", "default_power_cap_w": "1100"},
    )
    assert nvml.sessions == 0


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("3, 1", [3, 1]),
        ("0,2,-1,1", [0, 2]),
        ("1,8,2", [1]),
        ("4,", [4]),
        ("GPU-ab5,GPU-ab200000-1111-2222-3333-444444444444", [5, 2]),
    ],
)
def test_cuda_visible_devices(nvml, show, value, expected):
    show(CUDA=value, HIP="0", ROCR="0")
    assert indices("nvidia") == expected


@pytest.mark.parametrize("value", ["", "-1", "8", "GPU-ab", "NoDevFiles", "1,1"])
def test_a_variable_that_leaves_no_gpu_is_named(nvml, show, value):
    show(CUDA=value)
    with pytest.raises(InfrastructureError, match=f'CUDA_VISIBLE_DEVICES="{value}"'):
        read_gpus("nvidia")


def test_another_jobs_nvidia_gpus_are_not_numbered(nvml, show):
    nvml.failures = {("handle", index): pynvml.NVML_ERROR_NO_PERMISSION for index in range(4)}
    show(CUDA="0,1")
    assert indices("nvidia") == [4, 5]


def test_what_nvml_refuses_is_none(nvml):
    nvml.failures = dict.fromkeys(
        ["pci", "memory", "capability", "driver", "mig", "ecc", "cap"],
        pynvml.NVML_ERROR_NOT_SUPPORTED,
    )
    assert read_gpus("nvidia")[0] == GpuRecord(name="NVIDIA B300 SXM6 AC")


@pytest.mark.parametrize(
    ("failures", "words"),
    [
        ({"init": pynvml.NVML_ERROR_LIBRARY_NOT_FOUND}, "Not Found.*install the driver"),
        ({"init": pynvml.NVML_ERROR_DRIVER_NOT_LOADED}, "modprobe nvidia"),
        ({"init": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH}, "mismatch.*reboot"),
        ({("handle", 3): pynvml.NVML_ERROR_GPU_IS_LOST}, "lost.*dmesg"),
        ({"handle": pynvml.NVML_ERROR_NO_PERMISSION}, "no GPU"),
    ],
)
def test_nvml_failures_have_a_remedy(nvml, failures, words):
    nvml.failures = failures
    with pytest.raises(InfrastructureError, match=words):
        read_gpus("nvidia")
    assert nvml.sessions == 0


def test_an_amd_gpu(amd):
    assert indices("amd") == list(range(10))
    assert read_gpus("amd")[1] == GpuRecord(
        name="AMD Instinct MI355 OAM",
        pci_id="75a3",
        architecture="gfx950",
        memory_gib=287.98,
        free_memory_gib=286.98,
        driver="6.14.14",
        settings={
            "compute_partition": "SPX",
            "memory_partition": "NPS1",
            "performance_level": "auto",
            "iommu": "identity",
            "power_cap_w": "1400",
            "default_power_cap_w": "1400",
        },
    )


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"ROCR": "4,GPU-0ABC000000000002"}, [4, 2]),
        ({"ROCR": "4,5,6", "HIP": "2,0"}, [6, 4]),
        ({"ROCR": "4,5", "CUDA": "1,4"}, [5]),
        ({"HIP": "1", "CUDA": "2"}, [1]),
    ],
)
def test_amds_variables(amd, show, variables, expected):
    show(**variables)
    assert indices("amd") == expected


def test_another_pods_amd_gpus_are_not_numbered(amd, show):
    (amd / "dev/dri/renderD128").unlink()
    (amd / NODES / "3/properties").unlink()
    show(ROCR="0,1")
    assert indices("amd") == [2, 3]


def test_a_gpu_without_amdgpus_files_is_known_by_its_id(amd):
    shutil.rmtree(amd / "sys/class/drm")
    shutil.rmtree(amd / "sys/module")
    gpu = read_gpus("amd")[0]
    assert gpu == GpuRecord(
        name="AMD GPU 75a3", pci_id="75a3", architecture="gfx950", memory_gib=287.98
    )
    assert models(gpu) == ["mi355x"]


def test_a_partition_has_only_its_own_memory(amd):
    (amd / NODES / "2/mem_banks/0/properties").write_text(
        f"heap_type 1\nsize_in_bytes {MI355X_BYTES // 8}\n"
    )
    gpu = read_gpus("amd")[0]
    assert (gpu.memory_gib, gpu.free_memory_gib) == (36, 36)


@pytest.mark.parametrize(
    ("version", "architecture"), [(90402, "gfx942"), (90010, "gfx90a"), (0, None)]
)
def test_amd_architectures(amd, version, architecture):
    properties = amd / NODES / "2/properties"
    properties.write_text(properties.read_text().replace("90500", str(version)))
    assert read_gpus("amd")[0].architecture == architecture


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("sys", "modprobe amdgpu"),
        ("dev", "kfd cannot be opened.*render"),
        ("dev/dri", "no GPU.*/dev/dri"),
    ],
)
def test_amd_failures_have_a_remedy(amd, folder, words):
    shutil.rmtree(amd / folder)
    with pytest.raises(InfrastructureError, match=words):
        read_gpus("amd")


@pytest.mark.parametrize(
    ("name", "pci_id", "expected"),
    [
        ("NVIDIA B200", "2901", ["b200"]),
        ("NVIDIA B300 SXM6 AC", None, ["b300"]),
        ("NVIDIA H100 80GB HBM3", None, ["h100"]),
        ("NVIDIA-H200-SXM", None, ["h200"]),
        ("NVIDIA GB200", None, []),
        ("NVIDIA GB300", None, []),
        ("NVIDIA GH200 480GB", "2342", []),
        ("NVIDIA H20", None, []),
        ("AMD Instinct MI350X VF", "75b0", ["mi350x"]),
        ("AMD Radeon Graphics", "75B3", ["mi355x"]),
        ("AMD Instinct MI325X", "74a5", ["mi325x"]),
        ("AMD Instinct MI300X OAM", "74a1", ["mi300x"]),
        ("AMD Instinct MI300A", "74a0", []),
    ],
)
def test_a_gpu_is_one_model_at_most(name, pci_id, expected):
    assert models(GpuRecord(name=name, pci_id=pci_id)) == expected
