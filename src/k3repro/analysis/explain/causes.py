"""What a run's records show to have cost it speed. Nothing is named without evidence of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

from k3repro.analysis.explain.limits import gpu_of
from k3repro.analysis.notes import was_queued
from k3repro.core.cell_records import CellRecord
from k3repro.core.estimates import Point
from k3repro.core.likeness import mean_of
from k3repro.core.reasons import CellSkip
from k3repro.core.records import RunRecord

Kind = Literal[
    "above-limit",
    "fallback",
    "acceptance",
    "step-time",
    "capped-batch",
    "full-cache",
    "throttled",
    "slow-gpu",
    "prefill",
    "unexplained",
]
Clocks = Callable[[CellRecord], Mapping[tuple[int, int], float]]
"""Each GPU's mean clock during a cell, by node and number."""

_FULL = 0.9
_SLOW_CLOCK = 0.85
# At its power limit, a sound GPU runs well below its boost clock.
_SLOW_OF_BOOST, _SLOW_OF_BOOST_ALONE = 0.6, 0.75
_HOT_C = 85
_LONG_PROMPT = 8192
_MOSTLY_PREFILL = 0.5


@dataclass(frozen=True)
class Cause:
    kind: Kind
    arm: str
    workload: str
    load: str
    share: float | None
    """Roughly, the part of that load's speed that it costs. None if nothing shows that."""
    says: str


def cause_at(point: Point, kind: Kind, share: float | None, says: str) -> Cause:
    return Cause(kind, point.key.arm, point.key.workload, point.key.load, share, says)


def causes_at(
    run: RunRecord, point: Point, prefill: float | None, clocks: Clocks, is_short: bool | None
) -> list[Cause]:
    """Those that its own records show. `is_short` is None if nothing is claimed of this load."""
    is_long = point.workload.input_tokens >= _LONG_PROMPT
    return [
        *(
            cause_at(point, "fallback", None, f"it ran degraded ({one.name}): {one.says}")
            for one in point.degradations
        ),
        *_batch(run, point),
        *_clocks(run, point, clocks, bool(is_short)),
        *(_prefill(point, prefill) if (is_long if is_short is None else is_short) else ()),
    ]


def prefill_share(point: Point, others: Sequence[Point]) -> float | None:
    """Its prompts' tokens at the rate that one stream showed, over its time.

    A batch prefills short prompts as fast as one stream does a long one.
    """
    is_own = point.key.concurrency == 1 or point.workload.input_tokens >= _LONG_PROMPT
    rates = (
        mean_of(other, "prefill_tok_s") or 0
        for other in others
        if other.key.arm == point.key.arm and other.key.concurrency == 1
        if not is_own or other.key.workload == point.key.workload
    )
    rate = max(rates, default=0)
    shares = [
        (one.input_tokens_total - (one.cached_tokens_total or 0)) / rate / one.duration_s
        for one in (cell.metrics for cell in point.counted)
        if rate and one.duration_s
    ]
    return min(1, fmean(shares)) if shares else None


def server_figure(point: Point, name: str, of: Callable[[list[float]], float]) -> float | None:
    values = [value for cell in point.counted if (value := getattr(cell.server, name)) is not None]
    return of(values) if values else None


def _batch(run: RunRecord, point: Point) -> Iterator[Cause]:
    streams, most = point.key.concurrency or 0, server_figure(point, "running_max", max) or 0
    use = server_figure(point, "cache_use_max", max) or 0
    preempted = server_figure(point, "preemptions", sum) or 0
    is_queued = any(was_queued(cell, run) for cell in point.counted)
    idle = 1 - most / streams if is_queued else 0
    ran = f"ran at most {most:.0f} of {streams} streams at once"
    if preempted or (is_queued and use >= _FULL):
        redone = preempted / max(1, sum(point.values("requests")))
        effects = [ran] * is_queued + [f"put {preempted:,.0f} requests back"] * bool(preempted)
        says = f"the cache was full, so the server {' and '.join(effects)}"
        yield cause_at(point, "full-cache", min(1, max(idle, redone)), says)
    elif is_queued:
        cache = (
            f"with its cache at most {use:.0%} full" if use else "and logged no use of its cache"
        )
        says = f"the server {ran} and queued the rest, {cache}"
        yield cause_at(point, "capped-batch", idle, says)
    elif point.is_lower_bound:
        yield from _no_room(run, point)


def _no_room(run: RunRecord, point: Point) -> Iterator[Cause]:
    own = (point.key.arm, point.key.workload, CellSkip.NO_ROOM)
    for cell in (
        one for one in run.skipped_cells if (one.key.arm, one.key.workload, one.kind) == own
    ):
        cap = point.counted[0].request_cap
        kind: Kind = "capped-batch" if cap and (cell.key.concurrency or 0) > cap else "full-cache"
        yield cause_at(point, kind, None, f"throughput was still rising, but {cell.reason}")
        return


def _clocks(run: RunRecord, point: Point, clocks: Clocks, is_short: bool) -> Iterator[Cause]:
    """Every GPU waits for the slowest, so its clock is the server's."""
    if not (slowest := mean_of(point, "gpu_clock_mhz")):
        return
    each = [own for cell in point.counted if len(own := clocks(cell)) > 1]
    means = {
        gpu: fmean(own[gpu] for own in each if gpu in own) for gpu in (each[0] if each else ())
    }
    hot = max(point.values("gpu_temperature_c"), default=None)
    heat = f", at up to {hot:.0f} °C" if hot else ""
    if means and min(means.values()) < _SLOW_CLOCK * (usual := median(means.values())):
        (node, number), least = min(means.items(), key=lambda item: item[1])
        says = f"GPU {number} of node {node} ran at {least:,.0f} MHz and the others at {usual:,.0f}"
        yield cause_at(point, "slow-gpu", 1 - least / usual, says + heat)
        return
    best = max(cell.power.gpu_clock_mhz or 0 for cell in run.cells)
    boost = gpu.clock_mhz if (gpu := gpu_of(run)) else None
    is_light = point.key.concurrency == 1 and point.workload.output_tokens > 1
    if slowest < _SLOW_CLOCK * best and (is_short or (hot or 0) >= _HOT_C):
        says = f"the clock fell to {slowest:,.0f} MHz, from {best:,.0f} in another cell"
        yield cause_at(point, "throttled", 1 - slowest / best, says + heat)
    elif boost and slowest < boost * (_SLOW_OF_BOOST_ALONE if is_light else _SLOW_OF_BOOST):
        says = f"the slowest GPU ran at {slowest:,.0f} MHz, and its boost clock is {boost:,.0f}"
        yield cause_at(point, "throttled", 1 - slowest / boost, says + heat)


def _prefill(point: Point, share: float | None) -> Iterator[Cause]:
    is_shared = point.workload.output_tokens > 1 and point.key.concurrency != 1
    if share and share > _MOSTLY_PREFILL and is_shared:
        says = f"prefill takes up to {share:.0%} of the time, at the rate that one stream showed"
        yield cause_at(point, "prefill", share, says)
