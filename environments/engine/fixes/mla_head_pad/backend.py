"""SGLang's AITER backend, built for the padded head count. Importing this initialises a GPU."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from sglang.srt.configs.model_config import AttentionArch
from sglang.srt.layers.attention import aiter_backend
from sglang.srt.runtime_context import get_parallel

from ..base import Fix, Refusal
from . import heads
from .routing import route_padded_layers
from .views import View, as_if_prefixed

_WIDTH = heads.LATENT_WIDTH + heads.ROPE_WIDTH


def create(runner: Any, fix: Fix, create_stock: Callable[[Any], Any]) -> Any:
    """A model that needs no padding, such as a draft, keeps SGLang's own backend."""
    config = runner.model_config
    count = config.num_attention_heads // get_parallel().attn_tp_size
    if config.attention_arch != AttentionArch.MLA or count in heads.ACCEPTED:
        return create_stock(runner)
    backend = PaddedBackend(runner, count, fix)
    route_padded_layers()
    return backend


def real_heads(output: Any, count: int) -> Any:
    """As a copy, since the layer goes on to `view` it."""
    return output[:, :count].contiguous().flatten(1)


class PaddedBackend(aiter_backend.AiterAttnBackend):  # type: ignore[misc]
    """Serves absorbed prefill and nothing else.

    There all heads share one latent for each token, so only the queries are padded. A zero query
    attends evenly, which is finite, and no head reads another.
    """

    def __init__(self, runner: Any, count: int, fix: Fix) -> None:
        if {runner.model_config.dtype, runner.kv_cache_dtype} != {torch.bfloat16}:
            raise Refusal("mla-head-pad needs a BF16 model and cache; remove kv-cache-dtype")
        self._real_heads = count
        self._kernel_heads = heads.padded(count)
        self._fix = fix
        # The constructor asserts on this count, and sizes everything by it.
        all_heads = self._kernel_heads * get_parallel().attn_tp_size
        config = View(runner.model_config, num_attention_heads=all_heads)
        super().__init__(View(runner, model_config=config))
        self.use_fp8_prefill_attn = False

    def init_forward_metadata(self, forward_batch: Any) -> None:
        self._require_prefill(forward_batch)
        # Planning for the FP8 kernel would wait for the device, and nothing would read the plan.
        # Up to 0.5.18 its switch is a global, which a stock backend in this process still needs.
        switch = getattr(aiter_backend, "_use_fp8_prefill_attn", False)
        aiter_backend._use_fp8_prefill_attn = False
        try:
            super().init_forward_metadata(forward_batch)
        finally:
            aiter_backend._use_fp8_prefill_attn = switch

    def forward_extend(
        self, q: Any, k: Any, v: Any, layer: Any, forward_batch: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._require_prefill(forward_batch)
        if (layer.tp_q_head_num, layer.qk_head_dim) != (self._real_heads, _WIDTH):
            self._refuse(f"a layer of {layer.tp_q_head_num} heads, {layer.qk_head_dim} wide")
        queries = q.new_zeros(len(q), self._kernel_heads, _WIDTH)
        queries[:, : self._real_heads] = q.view(len(q), self._real_heads, _WIDTH)
        wider = View(layer, tp_q_head_num=self._kernel_heads)
        output = super().forward_extend(
            queries, k, v, wider, as_if_prefixed(forward_batch), *args, **kwargs
        )
        self._fix.calls += 1
        output = output.view(len(q), self._kernel_heads, heads.LATENT_WIDTH)
        return real_heads(output, self._real_heads)

    def forward_decode(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse("decode")

    def init_cuda_graph_state(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse("graph capture")

    def init_forward_metadata_out_graph(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse("graph capture")

    def _require_prefill(self, batch: Any) -> None:
        if not batch.forward_mode.is_extend_without_speculative():
            self._refuse(batch.forward_mode.name)

    def _refuse(self, what: str) -> NoReturn:
        raise Refusal(
            f"mla-head-pad pads only absorbed prefill, and was asked for {what}; keep the rest on "
            "Triton with attention-backend: triton, speculative-attention-mode: decode and "
            "speculative-draft-attention-backend: triton"
        )
