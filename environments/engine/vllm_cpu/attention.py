"""Paged attention in plain torch, with the signatures of vLLM's compiled CPU operations.

A cache has the shape [blocks, key heads, tokens in a block, head size].
"""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

_PLAIN = {"alibi_slopes": None, "s_aux": None, "dynamic_causal": None}


def write_to_cache(
    keys: Any, values: Any, key_cache: Any, value_cache: Any, slots: Any, *_: Any, **__: Any
) -> None:
    """A negative slot marks padding."""
    rows = (slots >= 0).nonzero().flatten()
    block_tokens = key_cache.shape[2]
    blocks, offsets = slots[rows] // block_tokens, slots[rows] % block_tokens
    for cache, new in ((key_cache, keys), (value_cache, values)):
        cache[blocks, :, offsets] = new[rows]


def attend(**call: Any) -> None:
    """Each request's new tokens attend to its cached ones, and causally to each other."""
    is_plain = all(call.get(name) is usual for name, usual in _PLAIN.items())
    if not (is_plain and call["causal"] and call["sliding_window"] == -1) or call["softcap"]:
        raise NotImplementedError("k3repro's CPU attention for vLLM is only plain and causal")
    edges = call["query_start_loc"].tolist()
    for request, tokens in enumerate(call["seq_lens"].tolist()):
        new = slice(edges[request], edges[request + 1])
        if new.start == new.stop:
            continue
        keys, values = (
            _gathered(call[cache], call["block_table"][request], tokens)
            for cache in ("key_cache", "value_cache")
        )
        places = torch.arange(tokens)
        visible = places <= places[tokens - (new.stop - new.start) :, None]
        queries = call["query"][new].transpose(0, 1)
        mixed = scaled_dot_product_attention(
            queries[None], keys[None], values[None], visible, scale=call["scale"], enable_gqa=True
        )
        call["output"][new] = mixed[0].transpose(0, 1)


def _gathered(cache: Any, blocks: Any, tokens: int) -> Any:
    """As [key heads, tokens, head size]."""
    used = blocks[: (tokens - 1) // cache.shape[2] + 1]
    return cache[used].transpose(0, 1).flatten(1, 2)[:, :tokens]
