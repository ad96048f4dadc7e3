"""From the steps of one check to its outcome. Pure functions."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from k3repro.core.check_records import PositionRecord
from k3repro.core.workloads import Sampling
from k3repro.tasks.check import tokens
from k3repro.tasks.check.compare import Observation, kl_divergence, logprob_error, typical
from k3repro.tasks.check.expected import NOT_FINITE, Step
from k3repro.tasks.check.limits import Limits

# One honest swap of two close tokens would otherwise outweigh the mean's limit in a short text.
_SPARE_SHORTFALL = 3.0


@dataclass(frozen=True)
class Test:
    metric: str
    observed: float
    limit: float

    @property
    def ratio(self) -> float:
        return self.observed / self.limit


@dataclass(frozen=True)
class Judgement:
    rows: list[PositionRecord]
    tests: list[Test] = field(default_factory=list)
    wrong: str | None = None
    too_few: str | None = None

    @property
    def deciding(self) -> Test | None:
        return max(self.tests, key=lambda test: test.ratio, default=None)

    @property
    def failed(self) -> bool:
        return bool(self.wrong) or any(test.ratio > 1 for test in self.tests)


def judge(steps: Sequence[Step], limits: Limits) -> Judgement:
    """By the server's logprobs where it gave them, and otherwise by its tokens."""
    rows = [position_row(step) for step in steps]
    if not steps:
        return Judgement(rows, too_few="there was nothing to compare")
    if steps[0].logprobs is None:
        return _by_tokens(steps, rows, limits)
    if any(math.isinf(row.logprob_error or 0) for row in rows):
        return Judgement(rows, wrong=NOT_FINITE)
    for step in steps:
        served = step.logprobs or {}
        if step.is_generated and served[step.expected.token_id] < max(served.values()):
            wrong = "greedy decoding did not take the server's own best token"
            return Judgement(rows, wrong=f'on probe "{step.transcript.probe}", {wrong}')
    return Judgement(rows, logit_tests(rows, limits))


def logit_tests(rows: Sequence[PositionRecord], limits: Limits) -> list[Test]:
    if limits.max_logprob_error:
        largest = max(row.logprob_error or 0 for row in rows)
        return [Test("max_logprob_error", largest, limits.max_logprob_error)]
    kls = [row.kl or 0 for row in rows]
    return [
        Test("mean_kl", fmean(kls), limits.mean_kl),
        Test("typical_kl", typical(kls), limits.typical_kl(len(kls))),
    ]


def position_row(step: Step) -> PositionRecord:
    expected, served = step.expected, step.logprobs
    observation = Observation(expected, served) if served else None
    sampling = step.transcript.sampling
    return PositionRecord(
        probe=step.transcript.probe,
        position=step.index,
        token_id=expected.token_id,
        on_reference=step.on_reference,
        expected_logprob=expected.logprob,
        expected_best_id=expected.top_ids[0],
        logprob=served[expected.token_id] if served else None,
        best_id=max(served, key=served.__getitem__) if served else None,
        kl=kl_divergence(observation) if observation else None,
        logprob_error=logprob_error(observation) if observation else None,
        shortfall=tokens.shortfall(expected, sampling) if step.is_generated else None,
    )


def _by_tokens(steps: Sequence[Step], rows: list[PositionRecord], limits: Limits) -> Judgement:
    groups: dict[Sampling, list[int]] = defaultdict(list)
    for number, step in enumerate(steps):
        groups[step.transcript.sampling].append(number)
    tests: list[Test] = []
    too_few = None
    for sampling, numbers in groups.items():
        under = f" under {_named(sampling)}" if sampling.temperature else ""
        shortfalls = [gap for n in numbers if (gap := rows[n].shortfall) is not None]
        tests += _shortfall_tests(shortfalls, limits, under)
        if sampling.temperature:
            found = tokens.deviations(
                [steps[n].expected for n in numbers], sampling, limits.mean_kl
            )
            tests += (Test(name + under, one.observed, one.limit) for name, one in found.items())
            if not any(one.if_greedy > one.limit for one in found.values()):
                too_few = f"its tokens{under} are too few to tell sampling from greedy decoding"
    return Judgement(rows, tests, too_few=too_few)


def _shortfall_tests(shortfalls: Sequence[float], limits: Limits, under: str) -> Iterator[Test]:
    if shortfalls and limits.max_logprob_error:
        # Two tokens can each be off by the limit, in opposite directions; a nucleus's mass by more.
        factor = 20 if under else 2
        yield Test(f"max_shortfall{under}", max(shortfalls), factor * limits.max_logprob_error)
    elif shortfalls:
        limit = limits.mean_kl + _SPARE_SHORTFALL / len(shortfalls)
        yield Test(f"mean_shortfall{under}", fmean(shortfalls), limit)


def _named(sampling: Sampling) -> str:
    return "top-k" if sampling.top_k else "top-p"
