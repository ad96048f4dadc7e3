"""A short profile of a server: what a recipe asks for, and what a run keeps of it."""

from typing import Literal

from pydantic import Field

from k3repro.core.record_base import Record
from k3repro.core.spec_base import Name, Spec
from k3repro.core.workloads import Streams

Stage = Literal["prefill", "decode"]


class Profile(Spec):
    workload: Name | None = None
    """The workload whose prompts are sent. Default: the first."""
    concurrency: Streams = 1
    """The streams that decode meanwhile. Prefill is profiled on one prompt."""
    steps: int = Field(8, ge=1, le=200)
    """The most steps of the engine that each profile holds."""


class ClassTime(Record):
    """Of one rank's kernels of one class."""

    rank: int
    kernel_class: str
    kernel_us: float
    calls: int


class ProfileRecord(Record):
    arm: str
    launch: int
    stage: Stage
    on_cpu: bool
    """It had no GPU kernels, so its times are those of torch's outermost operators."""
    times: tuple[ClassTime, ...]
    hip_graphs: bool = False
    """It launched graphs on ROCm, whose kernels the profiler may have missed."""
