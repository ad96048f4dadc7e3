"""Drawing each check's evidence from a live server."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from k3repro.core.check_records import Evidence, Transcript
from k3repro.core.reference import Probe, Reference, Setup
from k3repro.core.threads import started
from k3repro.core.workloads import Sampling
from k3repro.engines.client import Ask, Client, WrongAnswer
from k3repro.tasks.check.probes import LONG, ProbePrompt
from k3repro.tasks.check.scoring import FORCED_AT_ONCE

# A hot temperature and a small k make every token telling. The two go in one batch, since only a
# finite top-k beside an unlimited one reaches speculation's top-k renormalisation.
SAMPLINGS = (Sampling(temperature=1.5, top_k=4), Sampling(temperature=1, top_p=0.8))
_SAMPLED_A_REQUEST = 128
# Along the reference's path, tokens after a swap are wasted, so few are asked for at a time.
_STRIDE_TOKENS = 64
_MOST_SWAPS = 16


@dataclass(frozen=True)
class Examination:
    """Each method raises `Unsupported` if the server cannot do it."""

    client: Client
    setup: Setup
    prompts: Sequence[ProbePrompt]
    reference: Reference | None
    top_k: int
    at_once: int
    """How many requests may be in flight."""
    is_idle: bool = True
    """Whether the server runs nothing else, so that a request can be a batch of one."""
    chunk_tokens: int = field(kw_only=True)
    """The most that the server prefills in one step."""

    @property
    def short_prompts(self) -> list[ProbePrompt]:
        return [prompt for prompt in self.prompts if prompt.name != LONG]

    @property
    def long_prompt(self) -> ProbePrompt | None:
        return next((prompt for prompt in self.prompts if prompt.name == LONG), None)

    def prefill(self, name: str, decoded: Sequence[Transcript] = ()) -> Evidence:
        """Over the reference's tokens. Without one, over those that were `decoded`."""
        texts = [(text.probe, text.token_ids) for text in decoded]
        if self.reference:
            texts = [(p.name, p.token_ids) for p in self.reference.probes if p.name != LONG]
        firsts = {prompt.name: prompt.first for prompt in self.prompts}
        asks = [Ask(probe, ids, first=firsts[probe], top_k=self.top_k) for probe, ids in texts]
        return self._asked(name, asks, min(self.at_once, FORCED_AT_ONCE))

    def decode(self, name: str, *, logprobs: bool) -> Evidence:
        top_k = self.top_k if logprobs else 0
        asks = [Ask(p.name, p.token_ids, p.decode_tokens, top_k=top_k) for p in self.short_prompts]
        return self._asked(name, asks, self.at_once)

    def long(self, name: str, *, logprobs: bool) -> Evidence:
        prompt = self.long_prompt
        assert prompt is not None
        first, top_k = (prompt.first, self.top_k) if logprobs else (None, 0)
        ask = Ask(prompt.name, prompt.token_ids, prompt.decode_tokens, first, top_k)
        evidence = self._asked(name, [ask], 1)
        if len(prompt.token_ids) > self.chunk_tokens:
            return evidence
        reason = (
            f"the long probe's {len(prompt.token_ids):,} tokens fit in the server's prefill chunk "
            f"of {self.chunk_tokens:,}"
        )
        return evidence.model_copy(update={"incomplete": reason})

    def sampled(self, name: str, tokens: int) -> Evidence:
        requests = len(SAMPLINGS) * math.ceil(tokens / len(SAMPLINGS) / _SAMPLED_A_REQUEST)
        cases = itertools.cycle(itertools.product(self.short_prompts, SAMPLINGS))
        asks = [
            Ask(prompt.name, prompt.token_ids, math.ceil(tokens / requests), sampling=sampling)
            for prompt, sampling in itertools.islice(cases, requests)
        ]
        return self._gathered(name, [self._sending(ask) for ask in asks], self.at_once)

    def along_reference(self, name: str) -> Evidence:
        """Greedy tokens, put back on the reference's path whenever they leave it."""
        assert self.reference is not None
        probes = [probe for probe in self.reference.probes if probe.name != LONG]
        return self._gathered(name, [self._following(probe) for probe in probes], self.at_once)

    def _following(self, probe: Probe) -> Callable[[], list[Transcript]]:
        def follow() -> list[Transcript]:
            path, done, swaps, transcripts = probe.token_ids, probe.prompt_tokens, 0, []
            while done < len(path) and swaps <= _MOST_SWAPS:
                ask = Ask(probe.name, path[:done], min(_STRIDE_TOKENS, len(path) - done))
                transcripts.append(self.client.send(ask))
                ids = transcripts[-1].token_ids
                swap = next((n for n in range(done, len(ids)) if ids[n] != path[n]), None)
                done, swaps = (len(ids), swaps) if swap is None else (swap + 1, swaps + 1)
            return transcripts

        return follow

    def _sending(self, ask: Ask) -> Callable[[], list[Transcript]]:
        return lambda: [self.client.send(ask)]

    def _asked(self, name: str, asks: Sequence[Ask], at_once: int) -> Evidence:
        jobs = [self._sending(ask) for ask in asks]
        return self._gathered(name, jobs, at_once, alone=1 if self.is_idle else 0)

    def _gathered(
        self,
        name: str,
        jobs: Sequence[Callable[[], Iterable[Transcript]]],
        at_once: int,
        alone: int = 0,
    ) -> Evidence:
        """The first `alone` go by themselves: a batch of one has kernels of its own."""
        transcripts: list[Transcript] = []
        try:
            for job in jobs[:alone]:
                transcripts += job()
            with started(jobs[alone:], at_once) as answers:
                for answer in answers:
                    transcripts += answer.result()
        except WrongAnswer as error:
            return Evidence(name=name, setup=self.setup, transcripts=transcripts, wrong=str(error))
        return Evidence(name=name, setup=self.setup, transcripts=transcripts)
