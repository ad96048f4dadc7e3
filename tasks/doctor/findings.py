"""What the doctor found, one topic at a time."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from k3repro.core.errors import BadInput, InfrastructureError, K3ReproError
from k3repro.core.progress import log
from k3repro.core.record_base import Record
from k3repro.core.secrets import redact_text


class Finding(Record):
    topic: str
    outcome: Literal["ok", "problem", "warning", "skipped"]
    detail: str
    """For a problem, its cause and its remedy."""
    bad_input: bool = False


def examine(topic: str, check: Callable[[], str]) -> Finding:
    """Run a check that describes what it found, or raises what is wrong."""
    try:
        return Finding(topic=topic, outcome="ok", detail=check())
    except K3ReproError as error:
        return problem(topic, error)


def problem(topic: str, error: K3ReproError) -> Finding:
    detail, bad_input = redact_text(str(error)), isinstance(error, BadInput)
    return Finding(topic=topic, outcome="problem", detail=detail, bad_input=bad_input)


def on_node(name: str | None, findings: Iterable[Finding]) -> list[Finding]:
    """With the node's name in each topic, where there are several nodes."""
    suffix = f" on {name}" if name else ""
    return [finding.model_copy(update={"topic": finding.topic + suffix}) for finding in findings]


def log_warnings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.outcome == "warning":
            log.warning("Warning: %s: %s", finding.topic, finding.detail)


def require_no_problem(findings: Sequence[Finding]) -> None:
    """Raise every problem as one error, or else log the warnings."""
    if error := as_error(findings):
        raise error
    log_warnings(findings)


def as_error(findings: Iterable[Finding]) -> K3ReproError | None:
    """Every problem in one message. It is bad input only if nothing else is wrong."""
    problems = [finding for finding in findings if finding.outcome == "problem"]
    if not problems:
        return None
    kind = BadInput if all(finding.bad_input for finding in problems) else InfrastructureError
    lines = [f"{finding.topic}: {finding.detail}" for finding in problems]
    if len(lines) == 1:
        return kind(lines[0])
    bullets = ("\n  - " + line.replace("\n", "\n    ") for line in lines)
    return kind(f"{len(lines)} problems" + "".join(bullets))
