"""The self-test: the patched backend on the device, against plain attention."""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from sglang.srt.layers.attention import aiter_backend
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.models.deepseek_v2 import DeepseekV2AttentionMLA

from ..base import Refusal
from .comparison import worst_error
from .heads import LATENT_WIDTH, ROPE_WIDTH
from .rig import KEY_WIDTH, Request, Rig, Sparse, one_rank

_WIDTH = LATENT_WIDTH + ROPE_WIDTH
# BF16 rounds to 0.4%. Another head's answer is off by about 140%.
_TOLERANCE = 0.04

_BATCHES = {
    "fresh requests": [Request(0, 1), Request(0, 331), Request(0, 17)],
    "cached prefixes": [Request(257, 33), Request(0, 9), Request(40, 1)],
}
# AITER tests this kernel up to 16,384 tokens. A fault beyond that should show before the weights
# are fetched, not in the middle of a 172k prefill. A CPU would need hours for it.
_ON_A_GPU = {"the last chunk of a long request": [Request(163_840, 16_384)]}


def prove(device: str, count: int) -> None:
    with one_rank() as server_args:
        for name, requests in (_BATCHES | ({} if device == "cpu" else _ON_A_GPU)).items():
            rig = Rig(server_args, device, len(requests), max(map(sum, requests)))
            backend = rig.backend(count)
            _require_absorbed_form(backend, rig.batch(requests), count)
            if (error := _prefill_error(rig, backend, requests, count)) > _TOLERANCE:
                raise Refusal(
                    f"the padded prefill of {name} is off by {error:.0%} from plain attention"
                )


def _require_absorbed_form(backend: Any, batch: Any, count: int) -> None:
    layer = Sparse(num_local_heads=count)
    with forward_context(ForwardContext(attn_backend=backend)):
        form = DeepseekV2AttentionMLA.dispatch_attn_forward_method(layer, batch)
    # From 0.5.18, ROCm has its own copy of each form.
    if form.name not in ("MLA", "MLA_ROCM") or layer.current_attention_backend != "triton":
        raise Refusal(
            f"an MLA layer would prepare the form {form.name} for "
            f"{layer.current_attention_backend}, not Triton's absorbed form"
        )


def _prefill_error(rig: Rig, backend: Any, requests: Sequence[Request], count: int) -> float:
    layer = RadixAttention(count, _WIDTH, KEY_WIDTH**-0.5, 1, 0, v_head_dim=LATENT_WIDTH)
    queries = [rig.random(request.new, count, _WIDTH) for request in requests]
    latents = [rig.random(sum(request), 1, _WIDTH) for request in requests]
    fresh = []
    for slots, request, latent in zip(rig.slots, requests, latents, strict=True):
        rig.cache.get_key_buffer(0)[slots[: request.cached]] = latent[: request.cached]
        fresh.append(latent[request.cached :])
    k = torch.cat(fresh)

    batch = rig.batch(requests)
    backend.init_forward_metadata(batch)
    kernel = mock.Mock(wraps=aiter_backend.mla_prefill_fwd)
    with mock.patch.object(aiter_backend, "mla_prefill_fwd", kernel):
        output = backend.forward(torch.cat(queries), k, k[..., :LATENT_WIDTH], layer, batch)
    # This is what makes a count of the backend's calls a count of the kernel's.
    if kernel.call_count != 1:
        raise Refusal(f"the padded prefill ran mla_prefill_fwd {kernel.call_count} times, not once")

    outputs = output.view(-1, count, LATENT_WIDTH).split([request.new for request in requests])
    return max(
        worst_error(answer, q, latent, latent[..., :LATENT_WIDTH], layer.scaling)
        for answer, q, latent in zip(outputs, queries, latents, strict=True)
    )
