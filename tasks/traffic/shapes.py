"""How long a cell's requests are and when they arrive, whatever their tokens."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from k3repro.core.workloads import CellKey, Share, Workload
from k3repro.inputs.traces import RequestShape, loaded_shapes
from k3repro.loadgen.draws import Seed, poisson_arrivals_s, shuffled


def cell_shapes(workload: Workload, key: CellKey, seed: Seed) -> list[RequestShape]:
    """The first request of each conversation, in sending order."""
    if trace := workload.trace:
        shapes = loaded_shapes(trace)
        if key.concurrency is None and key.rate is None:
            return [replace(s, arrival_s=(s.arrival_s or 0.0) / trace.speed) for s in shapes]
        shapes = [replace(shape, arrival_s=None) for shape in shapes]
    else:
        count = workload.requests_in(key) // workload.turns
        shapes = sample_shapes(workload, count, seed)
    if key.rate is None:
        return shapes
    arrivals_s = poisson_arrivals_s([*seed, "arrivals"], len(shapes), key.rate)
    return [replace(shape, arrival_s=at_s) for shape, at_s in zip(shapes, arrivals_s, strict=True)]


def sample_shapes(workload: Workload, count: int, seed: Seed) -> list[RequestShape]:
    """Requests of the workload's kind, with no times."""
    if workload.trace:
        kinds = [replace(shape, arrival_s=None) for shape in loaded_shapes(workload.trace)]
    elif workload.mix:
        kinds = [
            RequestShape(share.input_tokens, share.output_tokens)
            for share, seats in zip(workload.mix, _apportion(workload.mix, count), strict=True)
            for _ in range(seats)
        ]
    else:
        kinds = [RequestShape(workload.input_tokens, workload.output_tokens)]
    order = shuffled([*seed, "shapes"], len(kinds))
    return [kinds[order[index % len(kinds)]] for index in range(count)]


def _apportion(mix: Sequence[Share], count: int) -> list[int]:
    """By largest remainder. Of equals, the share that is listed first."""
    weights = [Fraction(str(share.weight)) for share in mix]
    quotas = [count * weight / sum(weights) for weight in weights]
    seats = [math.floor(quota) for quota in quotas]
    by_remainder = sorted(range(len(mix)), key=lambda index: seats[index] - quotas[index])
    for index in by_remainder[: count - sum(seats)]:
        seats[index] += 1
    return seats
