"""A check's evidence becomes its record."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from k3repro.core.check_records import CheckRecord, Evidence, PositionRecord
from k3repro.core.check_specs import LogitCheck
from k3repro.core.reasons import IN_THE_SCORING, CheckSkip
from k3repro.core.reference import Pass, Reference, Setup
from k3repro.core.threads import started
from k3repro.engines.client import Client, Unsupported, WrongAnswer
from k3repro.tasks.check.compare import typical
from k3repro.tasks.check.expected import Step, steps_of
from k3repro.tasks.check.judge import Judgement, judge
from k3repro.tasks.check.limits import limits_for

# Each position of a teacher-forced request holds a whole row of logits on the GPU.
FORCED_AT_ONCE = 2
_WORST_SHOWN = 3
_CONTEXT_TOKENS = 8


@dataclass(frozen=True)
class CheckResult:
    record: CheckRecord
    rows: Sequence[PositionRecord] = ()


def unjudged(blank: CheckRecord, cause: object) -> CheckResult:
    return CheckResult(blank.skipped(CheckSkip.UNSCORABLE, f"{IN_THE_SCORING}{cause}"))


def pass_of(name: str) -> Pass:
    return "long" if "long" in name else "prefill" if "prefill" in name else "decode"


@dataclass(frozen=True)
class Scoring:
    """What evidence is held to."""

    check: LogitCheck
    reference: Reference | None
    client: Client
    """A live server, which spells tokens."""
    scores: bool = True
    """Whether it also scores what the reference does not cover."""
    other: Setup | None = None
    """Its setup, if it is not the server that gave the evidence."""

    def steps(self, evidence: Evidence) -> list[Step]:
        top_k = self.reference.top_k if self.reference else self.check.top_k
        # Another server of the same run is closer than any reference, and covers every token.
        reference = None if self.other else self.reference
        scorer = self.client if self.scores else None
        if scorer:
            scorer.forget()
        jobs = (partial(steps_of, one, reference, scorer, top_k) for one in evidence.transcripts)
        with started(jobs, FORCED_AT_ONCE) as found:
            return [step for steps in found for step in steps.result()]

    def result(self, blank: CheckRecord, evidence: Evidence) -> CheckResult:
        """`blank` names the check, and is skipped."""
        limits = limits_for(
            self.check, pass_of(evidence.name), evidence.setup, self.reference, self.other
        )
        steps: list[Step] = []
        try:
            steps = self.steps(evidence)
            judgement = judge(steps, limits)
        except WrongAnswer as error:
            if self.other:  # Its fault is not that of the server that is judged.
                return unjudged(blank, error)
            judgement = Judgement([], wrong=str(error))
        except Unsupported as error:
            return unjudged(blank, error)
        wrong, open_because = evidence.wrong or judgement.wrong, evidence.incomplete
        failed, rows = bool(wrong) or judgement.failed, judgement.rows
        skip = evidence.incomplete_as if open_because else CheckSkip.INCONCLUSIVE
        open_because = open_because or judgement.too_few
        on_reference = self.reference and any(row.on_reference for row in rows)
        update = {
            **(vars(judgement.deciding) if judgement.deciding else {}),
            **row_figures(rows),
            "outcome": "failed" if failed else "skipped" if open_because else "passed",
            "reason": wrong if failed else open_because,
            "skip": skip if open_because and not failed else None,
            "concurrency": evidence.concurrency,
            "relation": limits.relation,
            "limits_from": limits.source,
            "reference_id": self.reference.id if self.reference and on_reference else None,
            "worst": tuple(self._worst(steps, rows)),
            "rows_in": "check_positions" if rows else None,
        }
        return CheckResult(blank.model_copy(update=update), rows)

    def _worst(self, steps: Sequence[Step], rows: Sequence[PositionRecord]) -> list[str]:
        ranked = sorted(zip(steps, rows, strict=False), key=lambda pair: -_badness(pair[1]))
        return [self._describe(*pair) for pair in ranked[:_WORST_SHOWN] if _badness(pair[1])]

    def _describe(self, step: Step, row: PositionRecord) -> str:
        before = step.transcript.token_ids[max(0, step.index - _CONTEXT_TOKENS) : step.index]
        served = row.token_id if row.best_id is None else row.best_id
        size = f"shortfall {row.shortfall:.2g}" if row.kl is None else f"KL {row.kl:.2g}"
        context, expected, given = map(self._spelt, (before, [row.expected_best_id], [served]))
        return (
            f"{row.probe}, token {row.position}, {size}: "
            f"after {context}, expected {expected} and got {given}"
        )

    def _spelt(self, token_ids: list[int]) -> str:
        return json.dumps(self.client.text(token_ids) or token_ids, ensure_ascii=False)


def _badness(row: PositionRecord) -> float:
    return (row.shortfall if row.kl is None else row.kl) or 0


def row_figures(rows: Sequence[PositionRecord]) -> dict[str, float]:
    if not rows:
        return {}
    agreeing = (
        (row.token_id if row.best_id is None else row.best_id) == row.expected_best_id
        for row in rows
    )
    figures = {"positions": len(rows), "top1_agreement": fmean(agreeing)}
    kls = [row.kl for row in rows if row.kl is not None]
    if kls and all(map(math.isfinite, kls)):
        largest = max(row.logprob_error or 0 for row in rows)
        figures |= {"mean_kl": fmean(kls), "typical_kl": typical(kls), "max_logprob_error": largest}
    return figures
