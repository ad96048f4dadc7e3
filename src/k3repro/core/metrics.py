"""Every cell metric, computed here and nowhere else, from raw request records."""

from collections.abc import Iterable, Sequence

import numpy as np

from k3repro.core.records import CellMetrics, RequestRecord


def cell_metrics(requests: Sequence[RequestRecord]) -> CellMetrics:
    """A failed request adds its time to the cell, and none of its tokens or latencies."""
    good = [request for request in requests if request.ok]
    output_tokens = sum(request.output_tokens for request in good)
    duration_s = (
        max(r.finished_s for r in requests) - min(r.sent_s for r in requests) if requests else None
    )
    verify_steps = _total(request.verify_steps for request in good)
    return CellMetrics(
        requests=len(requests),
        failed_requests=len(requests) - len(good),
        duration_s=duration_s,
        input_tokens_total=sum(request.input_tokens or 0 for request in good),
        output_tokens_total=output_tokens,
        cached_tokens_total=_total(request.cached_tokens for request in good),
        output_tok_s=output_tokens / duration_s if good and duration_s else None,
        steady_output_tok_s=_steady_rate(requests) if good else None,
        ttft_p50_ms=_percentile((request.ttft_ms for request in good), 50),
        ttft_p99_ms=_percentile((request.ttft_ms for request in good), 99),
        tpot_p50_ms=_percentile((request.tpot_ms for request in good), 50),
        tpot_p99_ms=_percentile((request.tpot_ms for request in good), 99),
        accept_length=output_tokens / verify_steps if verify_steps else None,
    )


def _steady_rate(requests: Sequence[RequestRecord]) -> float | None:
    """Output tokens a second before the drain: until a stream ends with no request to follow."""
    start_s = min(request.sent_s for request in requests)
    last_sent_s = max(request.sent_s for request in requests)
    end_s = min((r.finished_s for r in requests if r.finished_s > last_sent_s), default=start_s)
    tokens = sum(
        count
        for request in requests
        if request.ok
        for time_s, count in zip(request.chunk_times_s, request.chunk_tokens, strict=True)
        if time_s <= end_s
    )
    return tokens / (end_s - start_s) if tokens and end_s > start_s else None


def _total(values: Iterable[int | None]) -> int | None:
    """None unless the server reported the count for every request."""
    counts = list(values)
    return sum(count or 0 for count in counts) if counts and None not in counts else None


def _percentile(values: Iterable[float | None], rank: float) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.percentile(known, rank)) if known else None
