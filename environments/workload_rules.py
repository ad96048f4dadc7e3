"""Keys of a workload that contradict each other. Each problem comes with the keys involved."""

from collections.abc import Iterator, Mapping

from k3repro.core.workloads import MOST_PROMPT_TOKENS_IN_A_CELL as MOST_PROMPT_TOKENS_IN_A_CELL
from k3repro.core.workloads import Workload

MOST_REQUESTS_IN_A_CELL = 1_000_000

Problem = tuple[str, tuple[str, ...]]


def workload_problems(workload: Workload) -> Iterator[Problem]:
    yield from _shape_problems(workload)
    yield from _load_problems(workload)
    yield from _procedure_problems(workload)


def _at_most_one(given: Mapping[str, object], remedy: str) -> Iterator[Problem]:
    if len(keys := tuple(key for key, value in given.items() if value)) > 1:
        yield f"{' and '.join(keys)} cannot be combined; {remedy}", keys


def _shape_problems(workload: Workload) -> Iterator[Problem]:
    shapes = {"mix": workload.mix, "trace": workload.trace, "turns": workload.turns > 1}
    yield from _at_most_one(shapes, "give each a workload of its own")
    shortest = min((share.input_tokens for share in workload.mix), default=workload.input_tokens)
    if workload.shared_prefix_tokens >= shortest:
        message = f"it must leave room in a prompt of {shortest:,} tokens"
        yield message, ("shared_prefix_tokens", "input_tokens")
    sizes = ("concurrency", "requests_per_stream", "min_requests", "rate", "arrivals_s", "trace")
    prompt_tokens = round(workload.most_requests * workload.mean_lengths[0])
    for count, limit, what in (
        (prompt_tokens, MOST_PROMPT_TOKENS_IN_A_CELL, "prompt tokens"),
        (workload.most_requests, MOST_REQUESTS_IN_A_CELL, "requests"),
    ):
        if count > limit:
            message = f"one cell would send {count:,} {what}, and the limit is {limit:,}"
            yield message, (*sizes, "input_tokens")
            return


def _load_problems(workload: Workload) -> Iterator[Problem]:
    trace = workload.trace
    for key, levels in (("concurrency", workload.concurrency), ("rate", workload.rate)):
        if len(set(levels)) < len(levels):
            yield "a level is listed twice; use `repeats`", (key,)
    yield from _at_most_one(
        {"concurrency": workload.concurrency, "rate": workload.rate}, "set one of them to null"
    )
    yield from _at_most_one({"trace": trace, "rate": workload.rate}, "use trace.speed")
    if not (workload.concurrency or workload.rate or trace):
        yield "expected at least 1 entry, or a `rate`", ("concurrency",)
    if trace and trace.span_s is None and not workload.concurrency:
        yield "its rows have no times, so give a `concurrency`", ("trace",)
    if trace and trace.requests < workload.most_streams:
        message = (
            f"the trace's {trace.requests} requests cannot fill {workload.most_streams} streams"
        )
        yield message, ("concurrency", "trace")


def _procedure_problems(workload: Workload) -> Iterator[Problem]:
    levels, slo = len(workload.concurrency or workload.rate), workload.slo
    yield from _at_most_one(
        {"headline": workload.headline, "search": workload.search, "soak_s": workload.soak_s},
        "give each a workload of its own",
    )
    if workload.headline and not workload.concurrency:
        yield "it chooses among the levels of `concurrency`, and there are none", ("headline",)
    if slo and not (slo.ttft_ms or slo.tpot_ms or slo.latency_ms):
        yield "give it a ttft_ms, a tpot_ms or a latency_ms", ("slo",)
    if workload.search and not slo:
        yield "a search needs an `slo` to meet", ("search",)
    if workload.search and levels < 2:
        yield "a search needs a lowest and a highest level, as in [1, 64]", ("search",)
    if workload.soak_s and (levels > 1 or workload.least_repeats > 1):
        yield "a soak holds one level, and repeats it by itself", ("soak_s", "repeats")
    if rule := workload.stopping:
        if workload.search:
            yield "a search repeats a level a fixed number of times", ("search", "repeats")
        if rule.most < rule.least:
            yield f"`most` is {rule.most}, and must not be below `least`", ("repeats",)
        if any(one.up_to and one.up_to <= one.value for one in rule.settle):
            yield "in `settle`, up_to must be above value", ("repeats",)
