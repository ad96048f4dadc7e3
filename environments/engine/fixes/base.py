"""What every fix is."""

import hashlib
import inspect
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal


class Refusal(Exception):
    """The engine's code is not what the fix was written for, or the fixed code is wrong."""


@dataclass(frozen=True)
class Target:
    """What one arm will run."""

    device: str
    """`cpu` or `cuda`, which is also torch's name for an AMD GPU."""
    flags: dict[str, Any]
    """The arm's flags without their dashes, those of its fixes included."""
    model_config: dict[str, Any]
    """The language model's part of config.json."""


@dataclass(frozen=True)
class Probe:
    verdict: Literal["needed", "upstream", "not_applicable"]
    evidence: str
    """What the engine was seen to do."""


class Fix(ABC):
    """A change to the running engine, made without editing its files.

    Before the weights are fetched, a job calls `probe` and, if the fix is needed, `apply` and
    `self_test`. Each scheduler then calls only `apply`, before it has chosen its GPU.
    """

    name: ClassVar[str]

    def __init__(self) -> None:
        self.calls = 0
        """The fixed code adds one for each run. That is all that it does on the hot path."""

    @property
    def content_hash(self) -> str:
        """Of the fix's own package."""
        digest = hashlib.sha256()
        for path in sorted(Path(inspect.getfile(type(self))).parent.glob("*.py")):
            digest.update(path.name.encode() + b"\0" + path.read_bytes() + b"\0")
        return digest.hexdigest()

    @abstractmethod
    def probe(self, target: Target) -> Probe:
        """Run the engine's own code, change nothing, and raise `Refusal` if it is unknown."""

    @abstractmethod
    def apply(self) -> None:
        """Patch all or nothing, without touching a device. Raise `Refusal` for unknown code."""

    @abstractmethod
    def self_test(self, target: Target) -> None:
        """Run the patched path on the device, and raise `Refusal` if its answer is wrong."""
