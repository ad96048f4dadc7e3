"""guidellm's report. Its inter-token latency is TPOT, and its TPOT, with TTFT in it, is not."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from k3repro.analysis.importers.results import (
    Figures,
    ForeignResult,
    ForeignSystem,
    count,
    counted,
    positive,
    spread,
)

_TIMES = {
    "ttft": ("time_to_first_token_ms", 1),
    "tpot": ("inter_token_latency_ms", 1),
    "latency": ("request_latency", 1000),
}
_RANKS = (50, 90, 99)


def guidellm_results(report: dict[str, Any]) -> list[ForeignResult]:
    return [_result(benchmark) for benchmark in report["benchmarks"]]


def _result(benchmark: dict[str, Any]) -> ForeignResult:
    metrics, config = benchmark["metrics"], benchmark["config"]
    totals, strategy = metrics["request_totals"], config["strategy"]
    tokens = (metrics[f"{s}_token_count"]["successful"]["total_sum"] for s in ("prompt", "output"))
    # Requests that cross an edge of its window belong to it in part, so no rate can be had.
    cut = (
        totals["incomplete"]
        or benchmark.get("warmup_duration")
        or benchmark.get("cooldown_duration")
    )
    duration_s = None if cut else benchmark["duration"]
    found = counted(duration_s, totals["successful"], totals["errored"], *tokens)
    found["figures"] |= _times(benchmark)
    kind = strategy["type_"]
    streams = {"synchronous": 1, "concurrent": strategy.get("streams")}.get(kind)
    rate = positive(strategy["rate"]) if kind in ("constant", "poisson") else None
    return ForeignResult(
        **found,
        system=ForeignSystem(model=(config.get("backend") or {}).get("model") or None),
        concurrency=count(streams),
        rate=rate,
        asked="" if streams else kind,
        started_at=datetime.fromtimestamp(benchmark["start_time"], UTC),
    )


def _times(benchmark: dict[str, Any]) -> Figures:
    """From the requests if it kept them all: its own summary weights a request by its tokens."""
    metrics, requests = benchmark["metrics"], (benchmark.get("requests") or {}).get("successful")
    lengths = metrics["output_token_count"]["successful"]
    figures: Figures = {}
    for ours, (theirs, scale) in _TIMES.items():
        if requests and len(requests) == metrics["request_totals"]["successful"]:
            if values := [value for one in requests if (value := positive(one[theirs]))]:
                ranks = {f"p{rank}": float(np.percentile(values, rank)) for rank in _RANKS}
                figures |= spread(ours, ranks | {"mean": float(np.mean(values))}, scale)
        elif ours != "tpot" or lengths["min"] == lengths["max"]:
            summary = metrics[theirs]["successful"]
            figures |= spread(ours, summary["percentiles"] | {"mean": summary["mean"]}, scale)
    return figures
