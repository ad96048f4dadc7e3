"""Recognising the lines of fallbacks.yaml, for one arm."""

import functools
import re
from collections.abc import Iterator
from importlib import resources
from typing import Literal

from pydantic import BaseModel, ConfigDict
from ruamel.yaml import YAML

from k3repro.core.fallbacks import FallbackRecord, Work
from k3repro.core.records import LaunchRecord
from k3repro.core.secrets import redact_text
from k3repro.core.specs import Recipe
from k3repro.engines.sglang.memory.plan import plan_memory

# Real servers report 2% over the plan, and 31% over it once K3's experts are padded to 256.
_MOST_OVER_PLAN = 1.15
_KEPT_CHARACTERS = 400


class Fallback(BaseModel):
    """An entry of fallbacks.yaml."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    says: str
    line: re.Pattern[str]
    slows: tuple[Work, ...] = ()
    asked_by: tuple[str, ...] = ()
    only_if: Literal["within-graph-size", "heavier-than-planned", "several-nodes"] | None = None


@functools.cache
def known_fallbacks() -> list[Fallback]:
    text = resources.files(__package__).joinpath("fallbacks.yaml").read_text()
    return [Fallback.model_validate(entry) for entry in YAML(typ="safe").load(text)]


class Recogniser:
    def __init__(self, recipe: Recipe, launch: LaunchRecord) -> None:
        self._launch = launch
        self._flags = recipe.settings(launch.arm).flags
        self._memory = plan_memory(recipe, launch.arm)
        self._asked = {*self._flags, *(f"{flag}={value}" for flag, value in self._flags.items())}
        if recipe.nodes > 1:
            self._asked.add("nodes")

    def in_line(self, line: str) -> Iterator[Fallback]:
        for known in known_fallbacks():
            if (match := known.line.search(line)) and self._holds(known, match):
                yield known

    def record(self, known: Fallback, first_line: str) -> FallbackRecord:
        is_asked = not self._asked.isdisjoint(known.asked_by)
        return FallbackRecord(
            arm=self._launch.arm,
            launch=self._launch.number,
            name=known.name,
            kind="asked" if is_asked else "degraded" if known.slows else "routine",
            says=known.says,
            slows=known.slows,
            lines=1,
            first_line=redact_text(first_line.strip())[:_KEPT_CHARACTERS],
        )

    def _holds(self, known: Fallback, match: re.Match[str]) -> bool:
        if known.only_if == "within-graph-size":
            size = self._flags.get("cuda-graph-max-bs-decode", self._flags.get("cuda-graph-max-bs"))
            return not isinstance(size, int) or int(match[1]) <= size
        if known.only_if == "heavier-than-planned":
            plan = self._memory
            return plan is not None and float(match[1]) > _MOST_OVER_PLAN * plan.weights_gib
        return known.only_if != "several-nodes" or "nodes" in self._asked
