"""Recognising the lines of an engine's fallbacks.yaml, for one arm."""

import re
from collections.abc import Iterator

from k3repro.core.fallbacks import FallbackRecord
from k3repro.core.records import LaunchRecord
from k3repro.core.secrets import redact_text
from k3repro.core.specs import Recipe
from k3repro.engines.base import Fallback
from k3repro.engines.registry import engine_kind

# Real servers report 2% over the plan, and 31% over it once K3's experts are padded to 256.
_MOST_OVER_PLAN = 1.15
_KEPT_CHARACTERS = 400


class Recogniser:
    def __init__(self, recipe: Recipe, launch: LaunchRecord) -> None:
        self._launch = launch
        kind, flags = engine_kind(recipe.environment), recipe.settings(launch.arm).flags
        self._known, self._memory = kind.fallbacks(), kind.memory(recipe).plan(launch.arm)
        self._graph_requests = recipe.topology(launch.arm).graph_requests
        self._asked = {*flags, *(f"{flag}={value}" for flag, value in flags.items())}
        if recipe.nodes > 1:
            self._asked.add("nodes")

    def in_line(self, line: str) -> Iterator[Fallback]:
        for known in self._known:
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
            return self._graph_requests is None or int(match[1]) <= self._graph_requests
        if known.only_if == "heavier-than-planned":
            plan = self._memory
            return plan is not None and float(match[1]) > _MOST_OVER_PLAN * plan.weights_gib
        return known.only_if != "several-nodes" or "nodes" in self._asked
