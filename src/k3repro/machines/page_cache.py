"""Reading the weights into every node's page cache. On each node this module runs as a program.

SGLang fails a launch whose ranks finish loading more than 480 s apart, and no flag changes that.
The node that downloaded and hashed the weights has them in memory, and the others do not.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from k3repro.core.progress import format_size, log, step
from k3repro.core.records import WeightsRecord
from k3repro.machines.folders import temporary_folder
from k3repro.machines.site import Site
from k3repro.machines.supervised import (
    Command,
    environment_without_secrets,
    last_log_line,
    supervised,
)

_READERS = 16
_CHUNK_BYTES = 4 * 2**20


def read_on_every_node(weights: WeightsRecord, site: Site) -> None:
    """It takes the place of the first load's own reading. Its failure is left for that to show."""
    size_bytes = weights.size_bytes or 0
    # Where no node can hold them, none is ahead, and the load would read them all again.
    if len(site.nodes) < 2 or all(n.memory_gib * 2**30 < size_bytes for n in site.machine.nodes):
        return
    argv = [sys.executable, "-P", "-m", __name__, weights.path]
    command = Command(argv, inherited=environment_without_secrets())
    title = f"Reading {format_size(size_bytes)} of weights into the memory of every node"
    with step(title), temporary_folder("reading") as logs, ExitStack() as running:
        readers = [
            running.enter_context(supervised(node.place(command), logs / str(rank)))
            for rank, node in enumerate(site.nodes)
        ]
        for node, reader in zip(site.nodes, readers, strict=True):
            if reader.wait(None) != 0:
                cause = last_log_line(reader.log_path, width=300)
                log.warning("Warning: node %s could not read them: %s", node.name, cause)


def _read(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(_CHUNK_BYTES)
        while file.readinto(buffer):
            pass


if __name__ == "__main__":
    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(_read, sorted(Path(sys.argv[1]).glob("*.safetensors"))))
