"""Workarounds that let SGLang 0.5.23's Kimi K3 class run on a CPU, under Triton's interpreter."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

from .imports import after_import

_FLA = "sglang.kernels.ops.attention.fla"


def install() -> None:
    after_import(f"{_FLA}.utils", skip_device_guard)
    after_import(f"{_FLA}.op", bind_aliases_late)
    after_import(f"{_FLA}.chunk_intra", keep_kda_prefill_in_float32)
    after_import("sglang.srt.layers.attn_residual", mix_residuals_of_any_width)
    after_import("sglang.srt.layers.moe.fused_moe_native", scale_routed_experts)
    after_import("sglang.srt.models.deepseek_common.attention_backend_handler", absorb_mla_prefill)
    after_import("sglang.srt.models.kimi_k3", build_without_streams, read_published_moe_names)


def skip_device_guard(utils: Any) -> None:
    """The linear-attention kernels enter `torch.cpu.device(...)`, which does not exist."""
    utils.custom_device_ctx = lambda index: contextlib.nullcontext()


def bind_aliases_late(op: Any) -> None:
    """`exp = tl.exp` keeps the compiler's function, as the interpreter rebinds `tl` at a launch."""

    def late(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(op.tl, name)(*args, **kwargs)

    for name in ("exp", "exp2", "log", "log2", "gather"):
        setattr(op, name, late(name))


def keep_kda_prefill_in_float32(chunk_intra: Any) -> None:
    """KDA's prefill kernel casts to bfloat16 whatever the model's type, from the 17th token on."""
    language = chunk_intra.tl

    class Float32Language:
        bfloat16 = language.float32

        def __getattr__(self, name: str) -> Any:
            return getattr(language, name)

    chunk_intra.tl = Float32Language()
    # The interpreter must find the real module among a kernel's globals.
    chunk_intra.triton_language = language


def mix_residuals_of_any_width(attn_residual: Any) -> None:
    """The attention-residual kernels silently assume a hidden size that 1,024 divides.

    SGLang has a torch version for other sizes, but uses it only for a draft's inputs.
    """
    fused = attn_residual._mix_fused

    def mix(stream: Any, *rest: Any) -> Any:
        fits = stream.shape[1] % attn_residual._BLOCK_H == 0
        return (fused if fits else attn_residual.aggregate_stream_torch)(stream, *rest)

    attn_residual._mix_fused = mix


def scale_routed_experts(native: Any) -> None:
    """The pure-torch MoE silently drops `routed_scaling_factor`, which the GPU runners apply."""
    unscaled = native.moe_forward_native

    @functools.wraps(unscaled)
    def scaled(layer: Any, hidden: Any, routing: Any, config: Any) -> Any:
        return unscaled(layer, hidden, routing, config) * (config.routed_scaling_factor or 1.0)

    native.moe_forward_native = scaled


def absorb_mla_prefill(handlers: Any) -> None:
    """`torch_native` has no MLA handler, and the default's prefill cannot read the latent cache."""
    handlers.AttentionBackendRegistry.register(
        "torch_native", lambda attention, batch: handlers.AttnForwardMethod.MLA
    )


def build_without_streams(kimi_k3: Any) -> None:
    """The model creates three CUDA streams on anything but ROCm. Its layers accept None."""
    build = kimi_k3.KimiK3LinearModel.__init__

    @functools.wraps(build)
    def build_on_cpu(self: Any, *args: Any, **kwargs: Any) -> None:
        with mock.patch("torch.cuda.Stream", lambda: None):
            build(self, *args, **kwargs)

    kimi_k3.KimiK3LinearModel.__init__ = build_on_cpu


def read_published_moe_names(kimi_k3: Any) -> None:
    """Only the class with a vision tower renames a checkpoint's `block_sparse_moe` to `mlp`."""
    load = kimi_k3.KimiK3LinearForCausalLM.load_weights
    mapper = kimi_k3.KimiK3ForConditionalGeneration.hf_to_sglang_mapper

    def load_renamed(self: Any, weights: Any) -> Any:
        return load(self, mapper.apply(weights))

    kimi_k3.KimiK3LinearForCausalLM.load_weights = load_renamed
