"""The logit and token checks of one server, idle and under load."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from k3repro.core.check_records import (
    ALONG_REFERENCE,
    DECODE,
    GREEDY,
    GREEDY_LONG,
    LONG,
    PREFILL,
    SAMPLED,
    UNDER_LOAD,
    CheckRecord,
    Evidence,
)
from k3repro.core.check_specs import LogitCheck
from k3repro.core.crashes import during
from k3repro.core.progress import log, step
from k3repro.core.reasons import CheckSkip
from k3repro.core.records import LaunchRecord
from k3repro.engines.client import Unsupported
from k3repro.tasks.check.background import Background
from k3repro.tasks.check.evidence import Examination
from k3repro.tasks.check.scoring import CheckResult, Scoring

_NO_SCORER = "no server without speculation scores its tokens"

Drawn = Evidence | CheckResult
"""A result where the server could not give the evidence."""


@dataclass
class Suite:
    """It yields each check's result, or its evidence where a later server is to score that."""

    examination: Examination
    check: LogitCheck
    arm: str
    launch: int
    speculates: bool = False
    is_scored_later: bool = False
    gives_logprobs: bool = True
    """Until it has refused them."""

    def idle(self) -> Iterator[Drawn]:
        for drawn in self._draw(self.examination, "", forget=True):
            yield self._settled(drawn)

    def under_load(self, background: Background) -> Iterator[Drawn]:
        """Scoring waits for the load to end, so that the expected side is an idle server's."""
        beside = background.room(self.examination.at_once)
        self.examination.client.forget()
        crowded = replace(self.examination, at_once=beside, is_idle=False)
        with background.running(beside):
            found = list(self._draw(crowded, UNDER_LOAD))
        update = {
            "concurrency": background.concurrency,
            "incomplete": background.lapse,
            "incomplete_as": CheckSkip.LAPSED,
        }
        for drawn in found:
            yield self._settled(
                drawn.model_copy(update=update) if isinstance(drawn, Evidence) else drawn
            )

    def _draw(self, asked: Examination, suffix: str, forget: bool = False) -> Iterator[Drawn]:
        def draw(name: str, method: Callable[[str], Evidence]) -> Drawn:
            with step(f"Checking {name + suffix}"), during(check=name + suffix):
                try:
                    if forget:
                        asked.client.forget()
                    return method(name + suffix)
                except Unsupported as error:
                    self.gives_logprobs &= not name.startswith("logits")
                    return self._skipped(name + suffix, str(error))

        has_long = asked.long_prompt is not None and not suffix
        if self.gives_logprobs or not suffix:
            if asked.reference:
                yield draw(PREFILL, asked.prefill)
            yield (decoded := draw(DECODE, partial(asked.decode, logprobs=True)))
            if not asked.reference and isinstance(decoded, Evidence):
                yield draw(PREFILL, partial(asked.prefill, decoded=decoded.transcripts))
            if has_long:
                yield draw(LONG, partial(asked.long, logprobs=True))
        if asked.reference and not self.gives_logprobs:
            yield draw(ALONG_REFERENCE, asked.along_reference)
        if self.speculates or not self.gives_logprobs:
            yield draw(GREEDY, partial(asked.decode, logprobs=False))
        if has_long and not self.gives_logprobs:
            yield draw(GREEDY_LONG, partial(asked.long, logprobs=False))
        if tokens := self.check.tokens_to_sample(self.speculates):
            yield draw(SAMPLED, partial(asked.sampled, tokens=tokens))

    def _settled(self, drawn: Drawn) -> Drawn:
        if isinstance(drawn, Evidence):
            name, reference = drawn.name, self.examination.reference
            along = name.startswith(ALONG_REFERENCE)
            has_own_measure = along or (reference and name.startswith("logits"))
            if self.is_scored_later and not has_own_measure and not drawn.wrong:
                log.info("  %s: kept for the last arm to score", name)
                return drawn
            if not (self.gives_logprobs or has_own_measure or drawn.wrong):
                drawn = self._skipped(name, _NO_SCORER)
            else:
                scoring = Scoring(
                    self.check, reference, self.examination.client, self.gives_logprobs
                )
                with step(f"Scoring {name}"), during(check=name):
                    result = scoring.result(self._skipped(name, None).record, drawn)
                drawn = with_length(result, drawn, self.examination)
        log.info("  %s: %s", drawn.record.name, drawn.record.outcome)
        return drawn

    def _skipped(self, name: str, reason: str | None) -> CheckResult:
        return CheckResult(
            CheckRecord(
                arm=self.arm,
                launch=self.launch,
                name=name,
                outcome="skipped",
                skip=CheckSkip.UNSUPPORTED,
                reason=reason,
            )
        )


def with_length(result: CheckResult, evidence: Evidence, examination: Examination) -> CheckResult:
    """Its rows say how far it was judged. An answer that was refused as wrong leaves none."""
    lengths = [row.position + 1 for row in result.rows]
    lengths = lengths or [len(transcript.token_ids) for transcript in evidence.transcripts]
    if not lengths and evidence.name in (LONG, GREEDY_LONG) and examination.long_prompt:
        lengths = [len(examination.long_prompt.token_ids)]
    update = {"context_tokens": max(lengths, default=None)}
    if not evidence.incomplete:  # Or it would seem to speak for that load until it is judged.
        update["concurrency"] = evidence.concurrency
    return replace(result, record=result.record.model_copy(update=update))


def not_asked_for(launch: LaunchRecord, why_impossible: str | None = None) -> list[CheckRecord]:
    """What stands for the checks in a recipe that has none."""
    return [
        CheckRecord(
            arm=launch.arm,
            launch=launch.number,
            name=name,
            outcome="skipped",
            skip=CheckSkip.UNSUPPORTED if why_impossible else CheckSkip.NOT_ASKED,
            reason=why_impossible or "the recipe has no checks.logits",
        )
        for name in (PREFILL, DECODE)
    ]
