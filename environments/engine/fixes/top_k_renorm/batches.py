"""Batches for SGLang's verify step, each with the distribution that it must give."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import torch

TOP_K = "top_k_renorm_prob"
TOP_P = "top_p_renorm_prob"

# Kimi K3's, whatever the model: with fixed numbers, no top-p cut can chance to lie within
# float32's rounding of a token's edge.
VOCABULARY = 163_840
UNLIMITED = 1 << 30
DRAFT_TOKENS = 2


class Request(NamedTuple):
    temperature: float = 1.0
    top_k: int = UNLIMITED
    top_p: float = 1.0


@dataclass(frozen=True)
class Batch:
    name: str
    reaches: tuple[str, ...]
    """The functions that SGLang calls for it."""
    requests: tuple[Request, ...]
    tie: int = 1
    """How many tokens share each logit. SGLang's own paths differ in what they do with ties."""

    def arguments(self, device: str) -> dict[str, object]:
        """What DSpark passes, by name."""
        temperatures, top_ks, top_ps = zip(*self.requests, strict=True)
        need_top_k, need_top_p = min(top_ks) != UNLIMITED, min(top_ps) != 1
        sampling_info = SimpleNamespace(
            temperatures=torch.tensor(temperatures, device=device).unsqueeze(1),
            top_ks=torch.tensor(top_ks, dtype=torch.int32, device=device),
            top_ps=torch.tensor(top_ps, device=device),
            min_ps=torch.zeros(len(top_ps), device=device),
            is_all_greedy=max(top_ks) == 1,
            is_any_greedy=min(top_ks) == 1,
            need_top_k_sampling=need_top_k,
            need_top_p_sampling=need_top_p,
            need_min_p_sampling=False,
            # 1.0.1 reads the last three from here.
            facts=SimpleNamespace(need_top_k=need_top_k, need_top_p=need_top_p, need_min_p=False),
            sampling_seeds=None,
        )
        return {
            "next_token_logits": self._ranked_logits()[self._ranks()].to(device),
            "sampling_info": sampling_info,
            "draft_token_num": DRAFT_TOKENS,
            "bs": len(self.requests),
            "max_top_k": max(top_ks),
            "uniform_top_k_value": top_ks[0] if len(set(top_ks)) == 1 else None,
        }

    @functools.cached_property
    def expected(self) -> torch.Tensor:
        """[requests, draft tokens, vocabulary], in float64 on the CPU."""
        return self._shuffled(_top_k_then_top_p)

    @functools.cached_property
    def expected_jointly(self) -> torch.Tensor:
        """The same if top-p is a share of the whole vocabulary's mass, as it is in 1.0.1."""
        return self._shuffled(_top_p_then_top_k)

    def _shuffled(self, cut: Callable[[torch.Tensor, Request], torch.Tensor]) -> torch.Tensor:
        logits = self._ranked_logits().double()
        ranked = torch.stack([cut((logits / r.temperature).softmax(0), r) for r in self.requests])
        ranks = self._ranks().view(len(self.requests), -1)
        return ranked.gather(1, ranks).view(-1, DRAFT_TOKENS, VOCABULARY)

    def _ranked_logits(self) -> torch.Tensor:
        """A power law, in which both one token at a cut and the far tail have visible mass."""
        return -1.3 * (torch.arange(VOCABULARY) // self.tie).float().log1p()

    def _ranks(self) -> torch.Tensor:
        return torch.stack([_shuffle(row) for row in range(len(self.requests) * DRAFT_TOKENS)])


@functools.cache
def _shuffle(seed: int) -> torch.Tensor:
    return torch.randperm(VOCABULARY, generator=torch.Generator().manual_seed(seed))


def _top_k_then_top_p(descending: torch.Tensor, request: Request) -> torch.Tensor:
    return _top_p(_top_k(descending, request.top_k), request.top_p)


def _top_p_then_top_k(descending: torch.Tensor, request: Request) -> torch.Tensor:
    return _top_k(_top_p(descending, request.top_p), request.top_k)


def _top_k(descending: torch.Tensor, top_k: int) -> torch.Tensor:
    return _down_to(descending, min(top_k, VOCABULARY) - 1)


def _top_p(descending: torch.Tensor, top_p: float) -> torch.Tensor:
    if top_p == 1:
        return descending
    return _down_to(descending, int((descending.cumsum(0) < top_p).sum()))


def _down_to(descending: torch.Tensor, rank: int) -> torch.Tensor:
    kept = descending * (descending >= descending[rank])
    return kept / kept.sum()


BATCHES = (
    Batch("finite top-k", (), (Request(top_k=5), Request(0.7, top_k=40))),
    Batch("mixed top-k", (TOP_K,), (Request(top_k=1), Request(0.7, top_k=5), Request(1.2))),
    Batch("top-p", (TOP_P,), (Request(0.7, top_p=0.9), Request())),
    Batch("top-p within a finite top-k", (TOP_P,), (Request(top_k=40, top_p=0.6),)),
    Batch(
        "top-k with top-p",
        (TOP_K, TOP_P),
        (Request(top_k=VOCABULARY, top_p=0.6), Request(1.2, top_k=20, top_p=0.3)),
    ),
)
TIED_BATCHES = (
    Batch("tied top-k", (TOP_K,), (Request(top_k=6), Request()), tie=4),
    Batch("tied top-p", (TOP_P,), (Request(top_p=0.5),), tie=4),
)
