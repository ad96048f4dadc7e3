"""Waiting for the GPUs' memory to come back. ROCm frees it some time after its process ends."""

import threading
import time
from contextlib import suppress

from k3repro.core.errors import InfrastructureError
from k3repro.core.progress import log, step
from k3repro.core.records import NodeRecord
from k3repro.core.specs import Vendor
from k3repro.machines.gpus.discovery import read_gpus

# SGLang sizes its cache from the least memory that any rank finds free.
_SLACK_GIB = 1.0
_INTERVAL_S = 1.0
MOST_WAIT_S = 600.0


def await_free_memory(vendor: Vendor, node: NodeRecord, abandoned: threading.Event) -> None:
    """On this machine, until each GPU has as much free as when the doctor looked."""
    if not _held_gib(vendor, node):
        return
    deadline = time.monotonic() + MOST_WAIT_S
    with step("Waiting for the GPUs' memory to be freed"):
        while (held := _held_gib(vendor, node)) and not abandoned.wait(_INTERVAL_S):
            if time.monotonic() > deadline:
                log.warning("Warning: a GPU has %.0f GiB less free than when the run began.", held)
                return


def _held_gib(vendor: Vendor, node: NodeRecord) -> float:
    lost = [0.0]
    if vendor in ("amd", "nvidia"):
        with suppress(InfrastructureError):  # The launch will show what has become of them.
            lost += [
                before.free_memory_gib - now.free_memory_gib
                for before, now in zip(node.gpus, read_gpus(vendor), strict=False)
                if before.free_memory_gib is not None and now.free_memory_gib is not None
            ]
    return max(lost) if max(lost) > _SLACK_GIB else 0
