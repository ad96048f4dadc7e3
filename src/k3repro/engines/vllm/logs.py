"""What vLLM's log says: how it fares, how it fails, and its scheduler's own figures."""

import re
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from k3repro.core.cell_records import ServerMetrics
from k3repro.engines.log_lists import failures_in, fallbacks_in
from k3repro.machines.diagnosis import LogSigns

LOAD_BEGAN = b"Loading model from scratch"

known_failures = failures_in(Path(__file__).parent)
known_fallbacks = fallbacks_in(Path(__file__).parent)

SIGNS = LogSigns(
    failures=known_failures,
    # As in "(EngineCore pid=7) ERROR 01-31 12:00:00 [core.py:9] ".
    prefix=re.compile(r"(\([^()]* pid=\d+\) |[A-Z]+ [\d-]+ [\d:]+ \[[^\]]*\] ?)+"),
    fatal=re.compile(r"died unexpectedly|^(CUDA|HIP) error\b"),
    ending=re.compile(
        r"^EngineCore (failed to start|encountered a fatal error)|^WorkerProc (failed|hit an exc)"
    ),
    working=re.compile(
        r"Avg generation throughput|^Loading model from scratch|^Model loading took"
    ),
    ready=re.compile("Application startup complete"),
    # Its probes for optional packages log what they catch.
    harmless=re.compile("non-default args: |ModuleNotFoundError: No module named 'torchcodec'"),
)

_STATS = re.compile(
    r"Running: (?P<running>\d+) reqs, Waiting: (?P<queued>\d+) reqs"
    r"(?:.*?Preemptions: (?P<preempted>\d+))?.*? KV cache usage: (?P<percent>\d+\.\d+)%"
)


class StatsLines:
    """vLLM logs a line for each interval in which it worked, and one more when it falls idle."""

    def __init__(self) -> None:
        self._lines: list[re.Match[str]] = []

    def add(self, line: str) -> None:
        if found := _STATS.search(line):
            self._lines.append(found)

    def metrics(self) -> ServerMetrics:
        busy = [line for line in self._lines if int(line["running"])]
        if not busy:
            return ServerMetrics()

        def counts(name: str) -> Iterator[int]:
            return (int(line[name]) for line in busy)

        return ServerMetrics(
            running_mean=fmean(counts("running")),
            running_max=max(counts("running")),
            queued_mean=fmean(counts("queued")),
            queued_max=max(counts("queued")),
            cache_use_max=max(float(line["percent"]) for line in busy) / 100,
            preemptions=sum(int(line["preempted"] or 0) for line in self._lines),
        )
