"""How far a transfer or a read of many files has come."""

import time
from collections.abc import Mapping

from k3repro.core.progress import format_duration, format_size


class Meter:
    """Each thread sets its own file's entry of `done_bytes`."""

    def __init__(self, total_bytes: int, done_bytes: Mapping[str, int]) -> None:
        self.total_bytes = total_bytes
        self.done_bytes = dict(done_bytes)
        # What an earlier run did says nothing about this one's rate.
        self._inherited_bytes = sum(done_bytes.values())
        self._started = time.monotonic()

    def __str__(self) -> str:
        done_bytes = sum(self.done_bytes.copy().values())
        bytes_s = (done_bytes - self._inherited_bytes) / max(time.monotonic() - self._started, 1e-3)
        known = done_bytes <= self.total_bytes
        text = format_size(done_bytes) + (f" of {format_size(self.total_bytes)}" if known else "")
        if bytes_s > 0:
            text += f", {format_size(bytes_s)}/s"
            if known:
                text += f", {format_duration((self.total_bytes - done_bytes) / bytes_s)} left"
        return text
