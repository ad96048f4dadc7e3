"""What a node's sampler prints: one frame a line, as JSON."""

import msgspec

from k3repro.core.telemetry import Sample


class Frame(msgspec.Struct, frozen=True):
    """Its times, and those of its samples, are on the node's monotonic clock."""

    began_s: float
    sent_s: float
    samples: tuple[Sample, ...]
