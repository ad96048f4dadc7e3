"""One rank's attention without a model: SGLang's own cache, batch and layer, on made-up data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from sglang.srt.configs.model_config import AttentionArch
from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS
from sglang.srt.mem_cache.memory_pool import MLATokenToKVPool
from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode
from sglang.srt.runtime_context import get_context, get_parallel

from .heads import LATENT_WIDTH, ROPE_WIDTH

KEY_WIDTH = 192
VALUE_WIDTH = 128
"""Of a head in the expanded form."""


class Request(NamedTuple):
    cached: int
    new: int


class Sparse(SimpleNamespace):
    """Answers None for the rest, which is how SGLang says that a feature is off."""

    def __getattr__(self, name: str) -> None:
        return None


@contextmanager
def one_rank() -> Iterator[Any]:
    """Stand in for the configuration and the process groups of a server."""
    flags = get_context().override_server_args(
        attention_backend="triton",
        prefill_attention_backend="aiter",
        speculative_attention_mode="decode",
        page_size=1,
    )
    with flags as server_args, get_parallel().override(attn_tp_size=1, attn_dcp_size=1):
        yield server_args


class Rig:
    def __init__(self, server_args: Any, device: str, requests: int, length: int) -> None:
        self.server_args = server_args
        self.device = device
        self._generator = torch.Generator().manual_seed(0)
        # Scattered, so that reading the cache in order is wrong. SGLang reserves slot 0.
        slots = 1 + torch.randperm(requests * length, generator=self._generator)
        self.slots = slots.view(requests, length).to(device)
        self.cache = MLATokenToKVPool(
            size=requests * length,
            page_size=1,
            dtype=torch.bfloat16,
            kv_lora_rank=LATENT_WIDTH,
            qk_rope_head_dim=ROPE_WIDTH,
            layer_num=1,
            device=device,
            enable_memory_saver=False,
        )

    def random(self, *shape: int) -> Any:
        return torch.randn(shape, generator=self._generator).to(self.device, torch.bfloat16)

    def runner(self, heads: int) -> Any:
        requests, length = self.slots.shape
        config = Sparse(
            attention_arch=AttentionArch.MLA,
            num_attention_heads=heads,
            get_num_kv_heads=lambda *_: heads,
            head_dim=KEY_WIDTH,
            v_head_dim=VALUE_WIDTH,
            kv_lora_rank=LATENT_WIDTH,
            qk_rope_head_dim=ROPE_WIDTH,
            context_len=length,
            dtype=torch.bfloat16,
        )
        return Sparse(
            server_args=self.server_args,
            model_config=config,
            device=self.device,
            dtype=torch.bfloat16,
            kv_cache_dtype=torch.bfloat16,
            page_size=1,
            prefill_attention_backend_str="aiter",
            decode_attention_backend_str="triton",
            req_to_token_pool=Sparse(
                size=requests, row_width=length, req_to_token=self.slots.int()
            ),
            token_to_kv_pool=self.cache,
            token_to_kv_pool_allocator=Sparse(get_kvcache=lambda: self.cache),
        )

    def backend(self, heads: int) -> Any:
        """By the same lookup as a server's."""
        return ATTENTION_BACKENDS["aiter"](self.runner(heads))

    def batch(self, requests: Sequence[Request]) -> Any:
        cached, new = ([*lengths] for lengths in zip(*requests, strict=True))
        totals = torch.tensor(cached) + torch.tensor(new)
        written = [self.slots[row, r.cached : r.cached + r.new] for row, r in enumerate(requests)]
        return ForwardBatch(
            forward_mode=ForwardMode.EXTEND,
            batch_size=len(requests),
            input_ids=torch.zeros(sum(new), dtype=torch.int64, device=self.device),
            req_pool_indices=torch.arange(len(requests), device=self.device),
            seq_lens=totals.to(self.device),
            seq_lens_cpu=totals,
            seq_lens_sum=int(totals.sum()),
            out_cache_loc=torch.cat(written),
            extend_num_tokens=sum(new),
            extend_seq_lens=torch.tensor(new, dtype=torch.int32, device=self.device),
            extend_seq_lens_cpu=new,
            extend_prefix_lens=torch.tensor(cached, dtype=torch.int32, device=self.device),
            extend_prefix_lens_cpu=cached,
        )
