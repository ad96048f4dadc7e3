"""The backend that `windowed` registers. Only a scheduler imports it."""

from typing import Any

import torch
from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend


class WindowedBackend(TorchNativeAttnBackend):  # type: ignore[misc]
    """Each token gathers its own window, so prefill, decode, drafting and verifying are alike."""

    def __init__(self, runner: Any) -> None:
        super().__init__(runner)
        config = runner.model_config.hf_text_config
        if set(getattr(config, "layer_types", None) or ()) != {"sliding_attention"}:
            raise ValueError(
                "the windowed attention backend serves only models whose layer_types are all "
                "sliding_attention; use torch_native"
            )
        self._distances = torch.arange(config.sliding_window)

    def forward_extend(
        self, q: Any, k: Any, v: Any, layer: Any, forward_batch: Any, save_kv_cache: bool = True
    ) -> Any:
        pool = self.token_to_kv_pool
        if save_kv_cache:
            pool.set_kv_buffer(layer, forward_batch.out_cache_loc, k, v)
        seen = forward_batch.positions[:, None] - self._distances
        requests = _request_of_each_token(forward_batch)[:, None]
        slots = self.req_to_token_pool.req_to_token[requests, seen.clamp(min=0)]
        keys, values = (buffer[slots] for buffer in pool.get_kv_buffer(layer.layer_id))
        # t: token, w: place in its window, h: key head, g: query head of that group, d: channel.
        queries = q.reshape(len(q), layer.tp_k_head_num, -1, layer.qk_head_dim)
        scores = torch.einsum("thgd,twhd->thgw", queries * layer.scaling, keys)
        weights = scores.masked_fill(seen[:, None, None] < 0, -torch.inf).softmax(dim=-1)
        return torch.einsum("thgw,twhd->thgd", weights, values).flatten(1)

    forward_decode = forward_extend


def _request_of_each_token(batch: Any) -> Any:
    requests = batch.req_pool_indices
    if batch.forward_mode.is_decode() or batch.forward_mode.is_target_verify():
        return requests.repeat_interleave(len(batch.positions) // len(requests))
    return requests.repeat_interleave(batch.extend_seq_lens)
