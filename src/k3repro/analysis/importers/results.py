"""What every importer gives. What a file does not say is None."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

Figures = dict[str, float | None]
"""By their names in the `cells` view."""
Prompts = Literal["random", "text"]

_LARGEST_COUNT = 2**31 - 1
_STATISTICS = {"mean": "mean", "p50": "median", "p90": "p90", "p99": "p99"}


@dataclass(frozen=True)
class ForeignSystem:
    """The results of one system make one run."""

    model: str | None = None
    accelerator: str | None = None
    gpus: int | None = None
    nodes: int | None = None
    parallelism: tuple[tuple[str, int], ...] | None = None
    """SGLang's flags, such as `tp-size`. Sizes of 1 are left out."""
    speculative: bool | None = None
    engine: str | None = None


@dataclass(frozen=True)
class ForeignResult:
    """One load, once."""

    figures: Figures
    system: ForeignSystem = field(default_factory=ForeignSystem)
    concurrency: int | None = None
    rate: float | None = None
    input_tokens: float | None = None
    """The mean as counted, never what was asked for."""
    output_tokens: float | None = None
    prompts: Prompts | None = None
    asked: str = ""
    """Whatever else the file says of its traffic. Results that differ in it are no repeats."""
    started_at: datetime | None = None


def positive(value: object, scale: float = 1) -> float | None:
    """For a time or a rate, at which the tools write zero or NaN if they have none."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float | str) or float(value) < 0:
        raise ValueError(f"{str(value)[:40]!r} is no measurement")
    number = float(value) * scale
    return number if 0 < number < math.inf else None


def count(value: object) -> int | None:
    if value is None:
        return None
    number = positive(value) or 0
    if number != float(str(value)) or number != int(number) or number > _LARGEST_COUNT:
        raise ValueError(f"{str(value)[:40]!r} is no count")
    return int(number)


def described(*values: object) -> str:
    """The same for 128, 128.0 and "128"."""
    texts = (str(value).strip().removesuffix(".0") for value in values if value is not None)
    return ", ".join(filter(None, texts))


def parallelism(sizes: Mapping[str, object]) -> tuple[tuple[str, int], ...]:
    return tuple(sorted((name, n) for name, size in sizes.items() if (n := count(size) or 1) > 1))


def spread(name: str, statistics: Mapping[str, object], scale: float = 1) -> Figures:
    """`statistics` has `mean`, `p50`, `p90` and `p99`, and `scale` makes them milliseconds."""
    return {f"{name}_{key}_ms": positive(statistics.get(key), scale) for key in _STATISTICS}


def flat_spread(name: str, entry: Mapping[str, Any], suffix: str, scale: float = 1) -> Figures:
    """From keys such as `median_ttft_ms`, whose suffix is `ttft_ms`."""
    found = {ours: entry.get(f"{theirs}_{suffix}") for ours, theirs in _STATISTICS.items()}
    return spread(name, found, scale)


def counted(
    duration_s: object, succeeded: object, failed: object, inputs: object, outputs: object
) -> dict[str, Any]:
    """A `Result`'s lengths, and the figures that follow from its successful requests' totals."""
    seconds, good, bad = positive(duration_s), count(succeeded), count(failed)
    tokens_in, tokens_out = positive(inputs), positive(outputs)
    total = None if good is None or bad is None else good + bad

    def ratio(amount: float | None, over: float | None) -> float | None:
        return amount / over if amount and over else None

    figures = {
        "requests": total,
        "failed_requests": bad,
        "error_rate": (bad or 0) / total if total else None,
        "duration_s": seconds,
        "input_tokens_total": tokens_in and round(tokens_in),
        "output_tokens_total": tokens_out and round(tokens_out),
        "requests_s": ratio(good, seconds),
        "output_tok_s": ratio(tokens_out, seconds),
        "total_tok_s": ratio(tokens_in and tokens_out and tokens_in + tokens_out, seconds),
    }
    lengths = {"input_tokens": ratio(tokens_in, good), "output_tokens": ratio(tokens_out, good)}
    return {"figures": figures, **lengths}
