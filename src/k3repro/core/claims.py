"""Published figures, with their conditions. A claim is never a measurement."""

import datetime
from typing import Literal

from pydantic import Field

from k3repro.core.engine_flags import Parallelism
from k3repro.core.spec_base import Name, Spec, Tokens
from k3repro.core.specs import FixName

Metric = Literal[
    "output_tok_s",
    "total_tok_s",
    "stream_tok_s",
    "prefill_tok_s",
    "ttft_p50_ms",
    "tpot_p50_ms",
    "accept_length",
    "joules_per_token",
]


class System(Spec):
    accelerator: str = Field(min_length=1)
    gpus: int = Field(ge=1)
    nodes: int = Field(1, ge=1)
    parallelism: dict[Parallelism, int] = {}
    """What is not named is 1."""
    per_gpu_hour: float | None = Field(None, gt=0)
    """The publication's own price."""

    def __str__(self) -> str:
        sizes = " ".join(f"{name[:-5].upper()}{size}" for name, size in self.parallelism.items())
        return f"{self.gpus} x {self.accelerator} {sizes}".strip()


class Role(Spec):
    """An arm, known by what it does. Of several that fit, one with the role's name is taken."""

    speculation: bool | None = None
    algorithm: str | None = None
    """The speculative algorithm, as the engine names it."""
    with_fix: FixName | None = None
    without_fix: FixName | None = None


class Measure(Spec):
    """Where in a run a figure is read."""

    system: Name
    arm: Name
    metric: Metric
    input_tokens: Tokens
    output_tokens: Tokens
    concurrency: int | Literal["peak"]
    sweep_to: int = Field(1, ge=1)
    """A peak can be called lower only by a sweep that went this far."""
    per: Literal["gpu", "price"] | None = None
    scale: float = Field(1, gt=0)
    """From the metric's unit to the claim's."""


class Claim(Spec):
    says: str = Field(min_length=1, max_length=300)
    value: float | None = Field(None, gt=0)
    up_to: float | None = Field(None, gt=0)
    """The claim is a range, from `value` to this."""
    unit: str = Field("", max_length=60)
    of: Measure | None = None
    """Without it, no run measures the claim."""
    over: Measure | None = None
    """The claim is a ratio, with this below."""
    rule: Literal["equivalence", "best-concurrency"] = "equivalence"
    unstated: list[str] = []
    assumes: str | None = None
    """A condition that had to be guessed, and that may explain a miss. So none refutes it."""
    derived: bool = False
    """It follows from published figures, and is not printed as such."""

    @property
    def measures(self) -> list[Measure]:
        return [measure for measure in (self.of, self.over) if measure]


class Publication(Spec):
    name: Name
    source: str = Field(min_length=1, max_length=500)
    date: datetime.date | None = Field(None, strict=False)
    model: Name
    vocab_size: int | None = None
    """So that no other model passes under its name."""
    currency: str = Field("USD", pattern=r"^[A-Z]{3}$")
    unstated: list[str] = []
    systems: dict[Name, System]
    arms: dict[Name, Role]
    claims: dict[Name, Claim] = Field(min_length=1, max_length=500)

    def conditions(self, claim: Claim) -> str:
        return " over ".join(
            f"{self.systems[m.system]}, arm {m.arm}, {m.input_tokens:,} in and "
            f"{m.output_tokens:,} out, concurrency {m.concurrency}"
            for m in claim.measures
        )
