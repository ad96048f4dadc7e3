"""What SGLang's log says: how it fares, how it fails, and its scheduler's own figures."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from k3repro.core.cell_records import ServerMetrics
from k3repro.engines.log_lists import failures_in, fallbacks_in
from k3repro.machines.diagnosis import LogSigns

LOAD_BEGAN = b"Load weight begin"

# It logs every prefill batch, and every fortieth decode step.
_BATCH = re.compile(
    r"(?:Prefill batch.*?#new-seq: (?P<new>\d+)|Decode batch).*?#running-req: (?P<running>\d+)"
    r".*?#queue-req: (?P<queued>\d+)"
)
_CACHE_USE = re.compile(r", (?:full )?token usage: (\d+\.\d+)")
_RETRACTED = re.compile(r"KV cache pool is full\. Retract requests\. #retracted_reqs: (\d+)")
_RANK = re.compile(r"\[[\d:. -]+?( DP\d+)?((?: [A-Z_]+\d+)*)\]")


known_failures = failures_in(Path(__file__).parent)
known_fallbacks = fallbacks_in(Path(__file__).parent)

SIGNS = LogSigns(
    failures=known_failures,
    fatal=re.compile(
        r"crashed with exit code|terminated with exception: |^(CUDA|HIP) error\b"
        r"|[Aa]borting with error|fail to call .* ---> \[HIP error\]"
    ),
    ending=re.compile(" hit an exception: "),
    working=re.compile(
        r"^((Prefill|Decode) batch|Load weight (begin|end)|Capture .*graph (begin|end))"
    ),
    ready=re.compile("The server is fired up"),
    kills_itself=re.compile("kill_process_tree called"),
    harmless=re.compile("Ignore import error|server_args="),
)


@dataclass(frozen=True)
class _Batch:
    decodes: bool
    running: int
    queued: int
    cache_use: float


class BatchLines:
    def __init__(self) -> None:
        self._batches: list[_Batch] = []
        self._retracted: dict[str, Counter[str]] = {}

    def add(self, line: str) -> None:
        if (batch := _BATCH.search(line)) and (use := _CACHE_USE.search(line)):
            running = int(batch["running"]) + int(batch["new"] or 0)
            self._batches.append(
                _Batch(batch["new"] is None, running, int(batch["queued"]), float(use[1]))
            )
        elif retracted := _RETRACTED.search(line):
            replica, rank = found.groups("") if (found := _RANK.search(line)) else ("", "")
            self._retracted.setdefault(replica, Counter())[rank] += int(retracted[1])

    def metrics(self) -> ServerMetrics:
        if not self._batches:
            return ServerMetrics()
        decoding = [batch for batch in self._batches if batch.decodes]
        return ServerMetrics(
            running_mean=fmean(batch.running for batch in decoding) if decoding else None,
            running_max=max(batch.running for batch in self._batches),
            queued_mean=fmean(batch.queued for batch in decoding) if decoding else None,
            queued_max=max(batch.queued for batch in self._batches),
            cache_use_max=max(batch.cache_use for batch in self._batches),
            # Every rank of a replica logs the same retraction.
            preemptions=sum(max(ranks.values()) for ranks in self._retracted.values()),
        )
