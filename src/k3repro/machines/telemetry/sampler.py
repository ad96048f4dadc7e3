"""A sampler on every node, for as long as a run measures."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from k3repro.core.errors import InfrastructureError
from k3repro.core.progress import log
from k3repro.core.telemetry import INTERVAL_S, LONG_GAP_S, Sample
from k3repro.machines.folders import temporary_folder
from k3repro.machines.site import Site
from k3repro.machines.supervised import Command, Process, supervised
from k3repro.machines.telemetry.feed import Feed

_PROGRAM = (sys.executable, "-P", "-m", "k3repro.machines.telemetry.on_node")
_START_S = 30
_POLL_S = 0.01


@dataclass
class _NodeSampler:
    rank: int
    gpu_count: int
    feed: Feed | None = None
    process: Process | None = None
    started_s: float = field(default_factory=time.monotonic)
    warned: bool = False

    def has_passed(self, end_s: float) -> bool:
        """Whether there is nothing more to wait for."""
        if not self.feed or not self.process:
            return True
        ended = self.process.wait() is not None
        try:
            self.feed.catch_up()
        except OSError as error:
            self.warn(f"its samples cannot be read: {error}")
            return True
        return ended or not self.gpu_count or (self.feed.newest_s or 0) >= end_s

    def window(self, start_s: float, end_s: float) -> list[Sample]:
        samples = self.feed.window(start_s, end_s) if self.feed else []
        if fault := self._fault(samples, end_s):
            self.warn(fault)
        # A silent node has an empty row, lest the other nodes' figures pass for those of all.
        return samples or [Sample(0.0, self.rank, None)]

    def warn(self, cause: str) -> None:
        if not self.warned:
            log.warning("Node %d will have null power or memory figures: %s", self.rank, cause)
        self.warned = True

    def _fault(self, samples: list[Sample], end_s: float) -> str | None:
        if not self.feed or not self.process:
            return None
        said = f" ({self.feed.last_words})" if self.feed.last_words else ""
        if (status := self.process.wait()) is not None:
            return f"its sampler ended with status {status}{said}"
        newest_s = self.feed.newest_s
        if end_s > (self.started_s + _START_S if newest_s is None else newest_s + LONG_GAP_S):
            return f"its sampler does not answer{said}"
        read = {sample.gpu for sample in samples if sample.power_w or sample.energy_j}
        if samples and len(read) < self.gpu_count:
            return f"the power of {len(read)} of its {self.gpu_count} GPUs can be read{said}"
        return None


class Sampler:
    def __init__(self, nodes: Sequence[_NodeSampler]) -> None:
        self._nodes = nodes

    def between(self, start: float, end: float) -> list[Sample]:
        """The samples between two values of `time.time()`, and one on either side.

        Their times count from `start`. What came before it is forgotten, so ask in order.
        """
        now_s = time.monotonic()
        start_s = start - time.time() + now_s
        end_s = start_s + end - start
        waiting = self._nodes
        while waiting := [node for node in waiting if not node.has_passed(end_s)]:
            if time.monotonic() + _POLL_S > now_s + INTERVAL_S:
                break
            time.sleep(_POLL_S)
        return [sample for node in self._nodes for sample in node.window(start_s, end_s)]


@contextmanager
def sampling(site: Site, vendor: str) -> Iterator[Sampler]:
    """Sample during the block. `vendor` is that of the recipe's hardware."""
    nodes = [_NodeSampler(rank, len(node.gpus)) for rank, node in enumerate(site.machine.nodes)]
    stack = ExitStack()
    try:
        for node in nodes:
            argv = [*_PROGRAM, vendor, str(node.rank), str(node.gpu_count)]
            command = site.nodes[node.rank].place(Command(argv, inherited=dict(os.environ)))
            try:
                path = stack.enter_context(temporary_folder("samples")) / "frames"
                node.process = stack.enter_context(supervised(command, path, grace_s=1))
                node.feed = Feed(path)
            except (OSError, InfrastructureError) as error:
                node.warn(f"its sampler cannot be started: {error}")
        yield Sampler(nodes)
    finally:
        for node in nodes:
            if node.process:
                node.process.ask_to_stop()  # All at once, before each is waited for.
        # The keeper has already warned of a sampler that is stuck in the driver.
        with suppress(OSError, InfrastructureError):
            stack.close()
