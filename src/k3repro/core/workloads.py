"""What is sent to a server, and how the load is offered."""

import contextlib
import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from k3repro.core.spec_base import Name, Seconds, Sha256, Sourced, Spec, Tokens
from k3repro.core.stopping import Count, Repeats

MOST_STREAMS = 4096
MOST_PROMPT_TOKENS_IN_A_CELL = 100_000_000
PEAK = "peak"
SCOUT = 0
"""The `repeat` of a cell that is measured to find out what deserves repeats."""
_WARMUP_STREAMS = 8
_LADDER = sorted({1, *(factor * 2**power for factor in (2, 3) for power in range(12))})
_LEAST_STEP = 1.15
_FARTHEST_CLIMB = 16
_MOST_REQUESTS_IN_A_CLIMB = 20_000
"""Each needs a first token of its own, and no check at the start has seen these cells."""

Streams = Annotated[int, Field(ge=1, le=MOST_STREAMS)]
Rate = Annotated[float, Field(ge=0.001, le=10_000)]
Milliseconds = Annotated[float, Field(gt=0, le=86_400_000)]


def _count_or_rule(given: object) -> object:
    """So that a mistake gets the message of the form that was meant, and not of both."""
    if isinstance(given, dict | Repeats):
        return Repeats.model_validate(given)
    return _COUNT.validate_python(given, strict=True)


_COUNT = TypeAdapter[int](Count)


class Sampling(Spec):
    temperature: float = Field(0, ge=0, le=100)
    top_p: float = Field(1, gt=0, le=1)
    top_k: int | None = Field(None, ge=1)
    ignore_eos: bool = True


class Slo(Spec):
    """A request meets it if it succeeds within every limit that is given."""

    ttft_ms: Milliseconds | None = None
    tpot_ms: Milliseconds | None = None
    latency_ms: Milliseconds | None = None
    attainment: float = Field(0.9, gt=0, le=1)
    """The share of its requests that must, for a load to meet it."""


class Share(Spec):
    """One kind of request in mixed traffic."""

    input_tokens: Tokens
    output_tokens: Tokens
    weight: float = Field(1, gt=0, le=1e9)


class Trace(Spec):
    """A user's requests. The loader fills in what follows `speed`, from the file."""

    path: str
    speed: float = Field(1, ge=0.001, le=1000)
    sha256: Sha256
    """Of its rows as read, so that saving the file in another way changes nothing."""
    requests: int = Field(ge=1)
    input_tokens_total: int
    output_tokens_total: int
    span_s: float | None = None
    """From the first arrival to the last, as recorded. None if the rows have no times."""


class Corpus(Spec):
    """The natural text that prompts are cut from."""

    name: Name
    url: str | None = Field(None, pattern=r"^https?://\S+$")
    path: str | None = None
    sha256: Sha256
    """The loader fills it in for a `path` that has none."""
    generator: Literal["sentences", "sums"] | None = None
    """Makes the file on this machine, in place of `url`."""


class CellKey(Spec):
    """Names one timed measurement within a run."""

    arm: str
    workload: str
    concurrency: int | None
    """None where requests arrive by the clock."""
    repeat: int
    rate: float | None = None
    """Poisson arrivals a second."""

    @property
    def is_scout(self) -> bool:
        return self.repeat == SCOUT

    @property
    def level(self) -> float | None:
        """Its concurrency or its rate. A trace that has its own times has neither."""
        return self.concurrency or self.rate

    @property
    def load(self) -> str:
        if self.concurrency is not None:
            return f"c={self.concurrency}"
        return "as traced" if self.rate is None else f"{self.rate:g} req/s"

    def __str__(self) -> str:
        which = "scout" if self.is_scout else f"repeat {self.repeat}"
        return f"{self.arm}/{self.workload} {self.load} {which}"


class Workload(Sourced):
    input_tokens: Tokens
    """With `turns`, of the first. With `mix` or `trace`, of the longest request."""
    output_tokens: Tokens
    prompts: Literal["random", "text"] = "random"
    shared_prefix_tokens: int = Field(0, ge=0, le=2**24)
    turns: int = Field(1, ge=1, le=1000)
    turn_tokens: Tokens = 256
    """What a later turn adds to its prompt, after the answer to the turn before."""
    mix: list[Share] = Field([], max_length=64)
    trace: Trace | None = None
    sampling: Sampling = Sampling()

    concurrency: list[Streams] = Field(max_length=64)
    requests_per_stream: int = Field(2, ge=1, le=10_000)
    """With `turns`, it counts conversations, as `min_requests` and `rate` do."""
    min_requests: int = Field(1, ge=1, le=100_000)
    rate: list[Rate] = Field([], max_length=64)
    arrivals_s: Seconds = 60
    """For how long requests arrive, at a `rate`."""
    slo: Slo | None = None

    repeats: Annotated[Repeats | int, BeforeValidator(_count_or_rule)] = 1
    headline: list[Streams | Literal["peak"]] = Field([], max_length=64)
    """If given, the sweep is scouted once, and only these levels are repeated."""
    scout_share: float = Field(1, gt=0, le=1)
    """A scout's requests, as a share of a repeat's. Every stream still sends one."""
    climb_to: Streams | None = None
    """The most streams at which a peak is looked for above the listed levels."""
    search: bool = False
    """Look for the most load that meets `slo`, and repeat that."""
    soak_s: Annotated[float, Field(gt=0, le=86_400)] | None = None
    """Go on with one cell after another, for this long."""
    warmup_tokens: int = Field(8, ge=0, le=2**24)
    """Output length of the untimed wave before a concurrency's first cell. 0 sends none."""

    @model_validator(mode="before")
    @classmethod
    def _with_implied_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if data.get("rate") or data.get("trace"):
            data = {"concurrency": []} | data
        if data.get("mix"):
            data = {"input_tokens": 1, "output_tokens": 1} | data
            with contextlib.suppress(TypeError, KeyError):  # The fields name what is wrong.
                shares = [dict(share) for share in data["mix"]]
                longest = max(shares, key=lambda s: s["input_tokens"] + s["output_tokens"])
                data |= {key: longest[key] for key in ("input_tokens", "output_tokens")}
        return data

    @property
    def is_uniform(self) -> bool:
        """Whether every request has `input_tokens` and `output_tokens`."""
        return not self.mix and not self.trace and self.turns == 1

    @property
    def longest_input_tokens(self) -> int:
        return self.input_tokens + (self.turns - 1) * (self.output_tokens + self.turn_tokens)

    @property
    def mean_lengths(self) -> tuple[float, float]:
        """A request's input and output tokens."""
        if trace := self.trace:
            totals = (trace.input_tokens_total, trace.output_tokens_total)
            return totals[0] / trace.requests, totals[1] / trace.requests
        if weight := sum(share.weight for share in self.mix):
            return (
                sum(share.input_tokens * share.weight for share in self.mix) / weight,
                sum(share.output_tokens * share.weight for share in self.mix) / weight,
            )
        return (self.input_tokens + self.longest_input_tokens) / 2, self.output_tokens

    @property
    def held_tokens(self) -> int:
        """What one request occupies in the KV cache by its end. Where they differ, the mean."""
        input_tokens, output_tokens = self.mean_lengths
        return round(input_tokens + (output_tokens if self.sampling.ignore_eos else 1))

    @property
    def most_streams(self) -> int:
        """Arrivals by the clock have no such number, and count as one."""
        return max(self.concurrency, default=1)

    @property
    def most_requests(self) -> int:
        """In its largest cell."""
        return self.requests_at(max(self.concurrency, default=None), max(self.rate, default=None))

    @property
    def stopping(self) -> Repeats | None:
        """None if the number of repeats is fixed."""
        return self.repeats if isinstance(self.repeats, Repeats) else None

    @property
    def least_repeats(self) -> int:
        return self.repeats.least if isinstance(self.repeats, Repeats) else self.repeats

    def higher_levels(self, request_cap: int | None = None) -> list[int]:
        """Those above the listed ones that the search for a peak may climb, in order."""
        if PEAK not in self.headline:
            return []
        top = self.most_streams
        most = min(self.climb_to or max(top * _FARTHEST_CLIMB, request_cap or 0), MOST_STREAMS)
        levels = set(_LADDER)
        # A limit takes the place of a level so close below it that noise would hide the rise.
        for limit in filter(None, (request_cap, self.climb_to)):
            levels = {n for n in levels if not limit / _LEAST_STEP < n < limit} | {limit}
        return sorted(n for n in levels if top * _LEAST_STEP <= n <= most and self._can_fill(n))

    def _can_fill(self, streams: int) -> bool:
        requests = self.requests_at(streams)
        prompt_tokens = requests * self.mean_lengths[0]
        is_allowed = prompt_tokens <= MOST_PROMPT_TOKENS_IN_A_CELL
        return is_allowed and streams <= requests <= _MOST_REQUESTS_IN_A_CLIMB

    def requests_in(self, key: CellKey) -> int:
        """As `requests_at`, and fewer in a scout."""
        whole = self.requests_at(key.concurrency, key.rate)
        if not key.is_scout or self.trace:
            return whole
        shortened = math.ceil(whole // self.turns * self.scout_share)
        return max(shortened, key.concurrency or 1) * self.turns

    def warmup_streams(self, key: CellKey) -> int:
        return key.concurrency or min(_WARMUP_STREAMS, self.requests_at(None, key.rate))

    def requests_at(self, concurrency: int | None, rate: float | None = None) -> int:
        """In one cell, with every turn counted."""
        if self.trace:
            return self.trace.requests
        if concurrency is None:
            count = round((rate or 0) * self.arrivals_s)
        else:
            count = concurrency * self.requests_per_stream
        return max(count, self.min_requests) * self.turns
