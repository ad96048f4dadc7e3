"""What a shakedown found. It holds no speed, since none of its figures is a result."""

import textwrap
from typing import Literal

from k3repro.core.fallbacks import FallbackRecord
from k3repro.core.record_base import Record
from k3repro.core.specs import FixName
from k3repro.engines.remedies import Remedy

Verdict = Literal["passed", "failed", "unexplained", "expected_failure", "skipped"]
_WORDS: dict[Verdict, str] = {
    "passed": "passed",
    "failed": "failed, and would on real weights too",
    "unexplained": "failed, perhaps only because its weights are dummies",
    "expected_failure": "failed as expected",
    "skipped": "cannot run",
}


class ArmOutcome(Record):
    arm: str
    outcome: Verdict
    """`failed` has a cause that real weights would meet too. `unexplained` may not."""
    survived: tuple[str, ...] = ()
    """What the server was sent, and answered."""
    warnings: tuple[str, ...] = ()
    error: str | None = None
    cause: str | None = None
    """The name of a known failure."""
    remedies: tuple[Remedy, ...] = ()
    fallbacks: tuple[FallbackRecord, ...] = ()
    passes_without: tuple[FixName, ...] = ()
    """Fixes that it can do without, and without which a second launch passed."""

    @property
    def headline(self) -> str:
        return f"Arm {self.arm} {_WORDS[self.outcome]}"

    def __str__(self) -> str:
        details = [
            *([f"It survived: {'; '.join(self.survived)}"] if self.survived else []),
            *(f"Degraded: {one.says}" for one in self.fallbacks if one.kind == "degraded"),
            *(f"Warning: {warning}" for warning in self.warnings),
            *(
                f"It passes without fix {fix}: --set arms.{self.arm}.fixes.{fix}=null"
                for fix in self.passes_without
            ),
            *([self.error] if self.error and self.outcome != "expected_failure" else []),
        ]
        return "\n".join([self.headline, *(textwrap.indent(one, "  ") for one in details)])


class ShakedownReport(Record):
    recipe: str
    logs: str
    """The folder of its servers' logs."""
    arms: tuple[ArmOutcome, ...]

    @property
    def passed(self) -> bool:
        return all(arm.outcome in ("passed", "expected_failure") for arm in self.arms)

    def __str__(self) -> str:
        answer = f"{self.recipe} {'passed' if self.passed else 'did not pass'} its shakedown."
        if any(one.kind == "degraded" for arm in self.arms for one in arm.fallbacks):
            answer += " Its engine is degraded."
        return "\n".join([answer, *map(str, self.arms), f"Server logs: {self.logs}"])
