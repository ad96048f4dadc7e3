"""When the load generator, and not the server, was what a cell measured."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from k3repro.core.cell_records import CellMetrics, ClientUsage

MOST_CPU_SHARE = 0.9
# Opening the streams keeps any client busy for a moment, which says nothing about a short cell.
SHORTEST_JUDGED_S = 1.0
_LAG_MS = 10.0
_LAG_SHARE_OF_TTFT = 0.02


def allowed_lag_ms(metrics: "CellMetrics") -> float:
    """One hiccup is all of a very short cell's lag, so it is spread over the shortest judged."""
    spread = max(1, SHORTEST_JUDGED_S / (metrics.duration_s or SHORTEST_JUDGED_S))
    return max(_LAG_MS * spread, _LAG_SHARE_OF_TTFT * (metrics.ttft_p50_ms or 0))


def judges_cpu(metrics: "CellMetrics") -> bool:
    return (metrics.duration_s or 0) >= SHORTEST_JUDGED_S


def client_limit(usage: "ClientUsage", metrics: "CellMetrics") -> str | None:
    """What shows that the client was the limit. The gate `client-headroom` has the same rule."""
    if judges_cpu(metrics) and usage.cpu_share > MOST_CPU_SHARE:
        return f"the client used {usage.cpu_share:.0%} of a core"
    if usage.lag_mean_ms > (allowed := allowed_lag_ms(metrics)):
        return f"the client lagged {usage.lag_mean_ms:.0f} ms on average, and may {allowed:.0f}"
    return None
