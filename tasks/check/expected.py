"""What should have stood at each position of a transcript."""

import math
from dataclasses import dataclass

from k3repro.core.check_records import Transcript
from k3repro.core.reference import Position, Reference
from k3repro.engines.client import Ask, Client, WrongAnswer

NOT_FINITE = "the server gave a logprob that is not finite"


@dataclass(frozen=True)
class Step:
    """One token of a transcript."""

    transcript: Transcript
    index: int
    expected: Position
    """Its token is the transcript's."""
    on_reference: bool

    @property
    def is_generated(self) -> bool:
        return self.index >= self.transcript.prompt_tokens

    @property
    def logprobs(self) -> dict[int, float] | None:
        served = self.transcript.logprobs
        return served[self.index - self.transcript.first] if served else None


def steps_of(
    transcript: Transcript, reference: Reference | None, scorer: Client | None, top_k: int
) -> list[Step]:
    """From the reference while the tokens are its own, and from the scorer's prefill after that.

    Two nearly tied tokens may swap on a correct server, and what follows has another context.
    Without a scorer, the steps end there.
    """
    steps = _from_reference(transcript, reference) if reference else []
    done = transcript.first + len(steps)
    if scorer and done < len(transcript.token_ids):
        scored = score(scorer, transcript.probe, transcript.token_ids, done, top_k)
        steps += [Step(transcript, done + n, found, False) for n, found in enumerate(scored)]
    return steps


def score(client: Client, probe: str, ids: list[int], first: int, top_k: int) -> list[Position]:
    """Teacher-forced."""
    logprobs = client.send(Ask(probe, ids, first=first, top_k=top_k)).logprobs or []
    if not all(math.isfinite(value) for listed in logprobs for value in listed.values()):
        raise WrongAnswer(NOT_FINITE)
    pairs = zip(ids[first:], logprobs, strict=True)
    return [Position.of(token, listed, top_k) for token, listed in pairs]


def _from_reference(transcript: Transcript, reference: Reference) -> list[Step]:
    probe = next((probe for probe in reference.probes if probe.name == transcript.probe), None)
    ids, first = transcript.token_ids, transcript.first
    if not probe or first < probe.first or ids[:first] != probe.token_ids[:first]:
        return []
    steps: list[Step] = []
    for index, expected in zip(
        range(first, len(ids)), probe.positions[first - probe.first :], strict=False
    ):
        if ids[index] != expected.token_id:
            # A token that is not listed is no more likely than the last one that is.
            listed = dict(zip(expected.top_ids, expected.top_logprobs, strict=True))
            logprob = listed.get(ids[index], expected.top_logprobs[-1])
            other = expected.model_copy(update={"token_id": ids[index], "logprob": logprob})
            return [*steps, Step(transcript, index, other, True)]
        steps.append(Step(transcript, index, expected, True))
    return steps
