"""The sampler of one node. It runs as a program, until it is stopped.

Usage: python -m k3repro.machines.telemetry.on_node VENDOR RANK GPU_COUNT
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import msgspec
import psutil

from k3repro.core.errors import InfrastructureError
from k3repro.core.telemetry import INTERVAL_S, Sample
from k3repro.machines.gpus import amd as gpus_amd
from k3repro.machines.gpus import nvidia as gpus_nvidia
from k3repro.machines.telemetry import amd, nvidia
from k3repro.machines.telemetry.frames import Frame


def gpu_readers(vendor: str, rank: int) -> list[Callable[[], Sample]]:
    """One for each GPU that a server would use, in the server's order."""
    if vendor == "amd":
        return [partial(amd.read, card, rank, gpu) for gpu, card in enumerate(gpus_amd.cards())]
    return [partial(nvidia.read, h, rank, gpu) for gpu, h in enumerate(gpus_nvidia.open_handles())]


def _read_host(rank: int) -> Sample:
    memory = psutil.virtual_memory()
    return Sample(
        time.monotonic(), rank, None, memory_gib=(memory.total - memory.available) / 2**30
    )


def main(vendor: str, rank: int, gpu_count: int) -> None:
    readers: list[Callable[[], Sample]] = [partial(_read_host, rank)]
    try:
        readers += gpu_readers(vendor, rank)[:gpu_count] if gpu_count else []
    except InfrastructureError as error:
        print(error, flush=True)
    while True:
        began_s = time.monotonic()
        samples = tuple(read() for read in readers)
        sys.stdout.buffer.write(
            msgspec.json.encode(Frame(began_s, time.monotonic(), samples)) + b"\n"
        )
        sys.stdout.buffer.flush()
        time.sleep(max(INTERVAL_S / 10, began_s + INTERVAL_S - time.monotonic()))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
