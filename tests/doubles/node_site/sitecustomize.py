"""Loaded by every Python of a `rented_node`: its GPUs, its stand-in files, and no way out."""

import importlib.util
import ipaddress
import json
import os
import runpy
import socket
import sys
from pathlib import Path

NODE = Path(os.environ["FAKE_NODE"])


def _amd_driver(module):
    module.SYS, module.DEV = NODE / "sys", NODE / "dev"


def _kernel(module):
    module.ROOT = NODE


def _nvidia_driver(module):
    if card := os.environ.get("FAKE_NVIDIA_CARD"):
        doubles = runpy.run_path(str(Path(__file__).parents[1] / "fake_gpus.py"))
        nvml = doubles["FakeNvml"]()
        name, pci_id, capability, memory_mib = json.loads(card)
        total = memory_mib * 2**20
        own = {
            "nvmlDeviceGetName": name,
            "nvmlDeviceGetPciInfo": module.nvmlPciInfo_t(pciDeviceId=pci_id << 16 | 0x10DE),
            "nvmlDeviceGetCudaComputeCapability": capability,
            "nvmlDeviceGetMemoryInfo": module.c_nvmlMemory_t(total, total, 0),
        }
        vars(module).update({n: getattr(nvml, n) for n in vars(type(nvml)) if n.startswith("nvml")})
        vars(module).update({n: lambda index, value=value: value for n, value in own.items()})


def _rdma_driver(module):
    module.RDMA_DEVICES = NODE / "dev" / "infiniband"


def _stand_in_pins(module):
    """No other file has a pinned hash, so a stand-in is held to its own."""
    hashes, require = json.loads(os.environ["FAKE_PINS"]), module.require_pinned
    module.require_pinned = lambda data, pin, *where: require(data, hashes.get(pin, pin), *where)


class _AfterImport:
    patches = {
        "k3repro.machines.gpus.amd": _amd_driver,
        "k3repro.machines.kernel": _kernel,
        "pynvml": _nvidia_driver,
        "k3repro.runtimes.container": _rdma_driver,
        "k3repro.tasks.traffic.corpus": _stand_in_pins,
    }

    def find_spec(self, name, path, target=None):
        if not (patch := self.patches.pop(name, None)):
            return None
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), patch(module))
        return spec


def _only_loopback(host, *rest, resolve=socket.getaddrinfo, **options):
    text = os.fsdecode(host or "localhost")
    try:
        is_local = ipaddress.ip_address(text).is_loopback
    except ValueError:
        is_local = text == "localhost"
    if not is_local:
        with (NODE / "strays").open("a") as strays:
            print(text, file=strays)
        raise socket.gaierror(socket.EAI_NONAME, f"{text} is not on loopback")
    return resolve(host, *rest, **options)


sys.meta_path.insert(0, _AfterImport())
socket.getaddrinfo = _only_loopback
