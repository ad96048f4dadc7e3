"""The frames of one node, read from the file that its sampler's output goes to.

Nothing reads that file while a cell runs, so this process spends no time on it then.
"""

import os
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

import msgspec

from k3repro.core.telemetry import Sample
from k3repro.machines.telemetry.frames import Frame

_EMPTY_AFTER_BYTES = 4 * 2**20
_DRIFT_FREE_S = 120
"""For how long two clocks are taken to run at the same rate."""


class Feed:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0
        self._frames: deque[Frame] = deque()
        self._leads: list[tuple[float, float]] = []
        """When frames were sent, and how far this machine's clock was ahead when they arrived."""
        self.last_words = ""
        """The last line that was no frame."""

    @property
    def newest_s(self) -> float | None:
        """When the newest frame was begun, on this machine's monotonic clock."""
        return self._frames[-1].began_s + self._lead_s if self._frames and self._leads else None

    @property
    def _lead_s(self) -> float:
        """Each observation is too large by its frame's journey, so the least is the best."""
        return min(lead_s for _, lead_s in self._leads)

    def catch_up(self) -> None:
        with self._path.open("r+b") as file:
            status = os.fstat(file.fileno())
            file.seek(self._position)
            last = None
            while self._position < status.st_size and (line := file.readline()).endswith(b"\n"):
                self._position += len(line)
                last = self._take(line)
            if last and self._position == status.st_size:
                self._observe(last, status.st_mtime)
                if self._position > _EMPTY_AFTER_BYTES:
                    # The sampler appends. At worst this loses the frame of this very moment.
                    self._position = file.truncate(0)

    def window(self, start_s: float, end_s: float) -> list[Sample]:
        """With a frame on either side. What is older is forgotten."""
        if not self._leads:
            return []
        lead_s = self._lead_s
        while len(self._frames) > 1 and self._frames[1].sent_s + lead_s <= start_s:
            self._frames.popleft()
        samples: list[Sample] = []
        for frame in self._frames:
            samples += (replace(s, time_s=s.time_s + lead_s - start_s) for s in frame.samples)
            if frame.began_s + lead_s >= end_s:
                break
        return samples

    def _take(self, line: bytes) -> Frame | None:
        try:
            frame = msgspec.json.decode(line, type=Frame)
        except (msgspec.DecodeError, UnicodeDecodeError):
            self.last_words = line.decode(errors="replace").strip()[:300] or self.last_words
            return None
        self._frames.append(frame)
        return frame

    def _observe(self, frame: Frame, written_at: float) -> None:
        """The file's time says when its last frame arrived, which ties the two clocks together."""
        # A file server has a clock of its own, so the present is read from a file as well.
        present = self._path.with_suffix(".now")
        present.touch()
        arrived_s = time.monotonic() - (present.stat().st_mtime - written_at)
        self._leads = [lead for lead in self._leads if lead[0] > frame.sent_s - _DRIFT_FREE_S]
        self._leads.append((frame.sent_s, arrived_s - frame.sent_s))
