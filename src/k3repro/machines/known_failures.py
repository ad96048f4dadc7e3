"""The failures that k3repro knows by their line in a log, and what may be changed for each."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict

from k3repro.core.engine_flags import Scalar
from k3repro.core.specs import FixName, Vendor


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Move(_Entry):
    """A numeric flag, moved from the value that the arm has."""

    move: str
    by: tuple[float, ...] = ()
    times: tuple[float, ...] = ()
    """Steps and factors, in the order in which they are tried."""
    within: tuple[float, float]
    if_unset: float | None = None
    """A value on the right side of every default that the engine may have chosen."""
    to: str


class Swap(_Entry):
    """Another value for each of these flags that the arm sets to `old`."""

    swap: tuple[str, ...]
    old: str
    new: str
    to: str


class Put(_Entry):
    put: Literal["flags", "env"]
    name: str
    value: Scalar
    to: str


class AddFix(_Entry):
    fix: FixName
    to: str


class SwitchEnvironment(_Entry):
    environment: dict[Vendor, str]
    speculating: dict[Vendor, dict[str, Scalar]] = {}
    """Flags that the speculating arms of Kimi K3's family need there."""
    to: str


class DerivedChange(_Entry):
    """A change that follows from the recipe's workloads, or from the error's own line."""

    derive: Literal["fewer-streams", "without-named-flags"]
    to: str


Change = Move | Swap | Put | AddFix | SwitchEnvironment | DerivedChange


class KnownFailure(_Entry):
    """An entry of an engine's known_failures.yaml, whose head explains the fields."""

    name: str
    line: re.Pattern[str]
    after: re.Pattern[str] | None = None
    unless_after: re.Pattern[str] | None = None
    within_lines: int | None = None
    role: Literal["cause", "symptom", "echo"] = "cause"
    any_weights: bool = False
    memory: bool = False
    advice: str
    changes: tuple[Change, ...] = ()
