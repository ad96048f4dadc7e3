"""The prompts that the logit checks send."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from k3repro.core.check_specs import LogitCheck
from k3repro.core.reference import Reference
from k3repro.engines.tokenizer import Tokenizer
from k3repro.loadgen.draws import words
from k3repro.tasks.serve.server import Server

LONG = "long"
# Logprobs over a whole long prompt would take more of a GPU's memory than the server has spare.
_SCORED_OF_A_LONG_PROMPT = 256
_SPAN_TOKENS = 12
_LONG_ENDING = (
    "\n\nThose scraps came out of a shredder. Whoever sorts such paper soon learns to tell the "
    "kinds apart without reading them, by the look of the letters and the signs between them. "
    "In this heap the kinds, and what each one was about, were as follows:"
)


@dataclass(frozen=True)
class ProbePrompt:
    name: str
    token_ids: list[int]
    decode_tokens: int

    @property
    def first(self) -> int:
        """The first token that is scored."""
        return max(1, len(self.token_ids) - _SCORED_OF_A_LONG_PROMPT)

    def fits(self, server: Server) -> bool:
        return server.can_hold(len(self.token_ids) + self.decode_tokens)


def probe_texts(count: int) -> dict[str, str]:
    texts: dict[str, str] = json.loads(Path(__file__).with_name("probes.json").read_bytes())
    return dict(list(texts.items())[:count])


def probe_prompts(check: LogitCheck, tokenizer: Tokenizer) -> list[ProbePrompt]:
    texts = probe_texts(check.probes)
    *encoded, ending = tokenizer.encode([*texts.values(), _LONG_ENDING])
    prompts = dict(zip(texts, encoded, strict=True))
    if check.long_tokens:
        prompts[LONG] = _scraps(encoded, ending, check.long_tokens)
    return [ProbePrompt(name, ids, check.decode_tokens) for name, ids in prompts.items()]


def prompts_of(reference: Reference) -> list[ProbePrompt]:
    return [
        ProbePrompt(p.name, p.token_ids[: p.prompt_tokens], len(p.token_ids) - p.prompt_tokens)
        for p in reference.probes
    ]


def _scraps(texts: Sequence[list[int]], ending: list[int], length: int) -> list[int]:
    """Short spans in a seeded order. Each can be continued only by looking far back."""
    pool = [token for text in texts for token in text]
    ids: list[int] = []
    for word in words((LONG,), length).tolist():
        if len(ids) >= length:
            break
        ids += pool[word % len(pool) :][:_SPAN_TOKENS]
    return [*ids, *ending][-length:]
