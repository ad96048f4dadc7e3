"""Making an MLA layer hand the padded backend its absorbed form."""

import functools
from typing import Any

from sglang.srt.models.deepseek_common.attention_backend_handler import AttentionBackendRegistry

from . import heads
from .views import as_if_prefixed


@functools.cache
def route_padded_layers() -> None:
    """Have them prepare every prefill as they do for Triton after a cached prefix.

    Under the name "aiter", a layer of 0.5.17 has two faults. Its expanded form calls
    `concat_and_cast_mha_k_triton`, which needs a power of two of heads. Its absorbed form reads
    `rotary_emb.cos_cache`, which K3 lacks, behind a condition that is inline and so cannot be
    replaced. The name only steers the layer: the batch still goes to the prefill backend.
    """
    for_aiter = AttentionBackendRegistry.get_handler("aiter")
    for_triton = AttentionBackendRegistry.get_handler("triton")

    def choose_form(attn: Any, forward_batch: Any) -> Any:
        if attn.num_local_heads in heads.ACCEPTED:
            return for_aiter(attn, forward_batch)
        attn.current_attention_backend = "triton"
        return for_triton(attn, as_if_prefixed(forward_batch))

    AttentionBackendRegistry.register("aiter", choose_form)
