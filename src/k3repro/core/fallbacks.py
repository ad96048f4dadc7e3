"""The slower ways in which an engine may serve, without failing."""

from typing import Literal

from k3repro.core.record_base import Record

Work = Literal["prefill", "decode", "sampling"]


class FallbackRecord(Record):
    """One kind of fallback in one launch, as its log showed it."""

    arm: str
    launch: int
    name: str
    kind: Literal["degraded", "asked", "routine"]
    """`degraded` if it can slow the engine and the recipe did not ask for it."""
    says: str
    slows: tuple[Work, ...] = ()
    lines: int
    """How many showed it, over all ranks."""
    first_line: str
