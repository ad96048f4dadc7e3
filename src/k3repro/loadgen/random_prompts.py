"""Prompts as token ids, so that no tokenizer can change their length."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from k3repro.core.errors import BadInput
from k3repro.core.workloads import Workload
from k3repro.loadgen.draws import Seed, words

Prompts = NDArray[np.uint32]
"""One row a request."""


def ordinary_tokens(vocab_size: int) -> range:
    """A vocabulary without its two ends, where special and reserved tokens are kept."""
    return range(vocab_size // 20, vocab_size - vocab_size // 20)


def require_enough_tokens(requests: int, vocab_size: int) -> None:
    if requests > (available := len(ordinary_tokens(vocab_size))):
        raise BadInput(
            f"a cell of {requests:,} requests needs as many different first tokens, and this "
            f"model has {available:,}; lower concurrency or requests_per_stream"
        )


def random_prompts(seed: Seed, requests: int, length: int, vocab_size: int) -> Prompts:
    """Uniform random ids. No two prompts share a first token, so none can hit another's cache."""
    require_enough_tokens(requests, vocab_size)
    pool = ordinary_tokens(vocab_size)
    drawn = words(seed, len(pool) + requests * length)
    offsets = (drawn[len(pool) :] % len(pool)).reshape(requests, length)
    offsets[:, 0] = np.argsort(drawn[: len(pool)], kind="stable")[:requests]
    return np.asarray(offsets + pool.start, dtype=np.uint32)


def prompts_sha256(prompts: Prompts) -> str:
    return hashlib.sha256(str(prompts.shape).encode() + prompts.astype("<u4").tobytes()).hexdigest()


def is_plain_random(workload: Workload) -> bool:
    """Whether its prompts are those of `random_prompts`."""
    unshared = not workload.shared_prefix_tokens
    return workload.prompts == "random" and workload.is_uniform and unshared
