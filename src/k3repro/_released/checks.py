"""These took every server for SGLang, or are no longer used by a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from k3repro.core.check_records import CheckRecord
from k3repro.core.check_specs import LogitCheck
from k3repro.core.records import LaunchRecord
from k3repro.core.reference import Reference
from k3repro.engines.sglang.client import SglangClient
from k3repro.engines.sglang.server_info import chunk_tokens, resolved, served_setup
from k3repro.tasks.accuracy.retrieval import Haystack
from k3repro.tasks.check import evidence
from k3repro.tasks.check.compare import (
    Observation,
    kl_divergence,
    logprob_error,
)
from k3repro.tasks.check.probes import prompts_of
from k3repro.tasks.check.scoring import CheckResult
from k3repro.tasks.check.suite import Suite, not_asked_for
from k3repro.tasks.serve.server import Server


@dataclass(frozen=True)
class Examination(evidence.Examination):
    chunk_tokens: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "chunk_tokens", chunk_tokens(self.setup))


def can_score(server: Server, tokens: int) -> bool:
    return server.can_hold(tokens)


def why_not_held(haystack: Haystack, info: dict[str, Any], capacity: int | None) -> str | None:
    return haystack.why_not_held(replace(resolved(info), token_capacity=capacity))


def check_logits(
    api: SglangClient, launch: LaunchRecord, check: LogitCheck | None, reference: Reference | None
) -> Iterator[CheckRecord]:
    if check is None or reference is None:
        yield from not_asked_for(launch)
        return
    setup, prompts = served_setup(api.server_info()), prompts_of(reference)
    examination = Examination(api, setup, prompts, reference, reference.top_k, 1)
    for drawn in Suite(examination, check, launch.arm, launch.number).idle():
        if isinstance(drawn, CheckResult) and drawn.record.name.startswith("logits"):
            yield drawn.record.model_copy(update={"rows_in": None})


@dataclass(frozen=True)
class Distance:
    positions: int
    max_logprob_error: float
    mean_kl: float
    top1_agreement: float


def distance(observations: Sequence[Observation]) -> Distance:
    count = len(observations)
    return Distance(
        positions=count,
        max_logprob_error=max(map(logprob_error, observations)),
        mean_kl=sum(map(kl_divergence, observations)) / count,
        top1_agreement=sum(map(_same_best, observations)) / count,
    )


def _same_best(observation: Observation) -> bool:
    served = observation.logprobs
    return max(served, key=served.__getitem__, default=None) == observation.expected.top_ids[0]
