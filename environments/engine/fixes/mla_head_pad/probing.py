"""Watching the unpatched backend attempt a prefill."""

from typing import Any, NoReturn
from unittest import mock

from sglang.srt.layers.attention import aiter_backend
from sglang.srt.layers.radix_attention import RadixAttention

from ..base import Probe, Refusal
from . import heads
from .comparison import worst_error
from .rig import KEY_WIDTH, VALUE_WIDTH, Request, Rig, one_rank

_TOKENS = 48
# FP8 keeps three bits of each input. Another head's answer is off by about 1.4.
_FP8_TOLERANCE = 0.3


class _NoFastKernel(Exception):
    """Ends the attempt, and says what the engine was about to do."""


def observe(device: str, count: int) -> Probe:
    # The constructor writes to its module's globals, which `patch.dict` puts back.
    with one_rank() as server_args, mock.patch.dict(vars(aiter_backend)):
        rig = Rig(server_args, device, requests=1, length=_TOKENS)
        try:
            backend = rig.backend(count)
        except AssertionError as error:
            # If that fails as well, the assertion was not about the head count.
            rig.backend(heads.padded(count))
            reason = " ".join(str(error).split())
            return Probe("needed", f"AiterAttnBackend asserts on {count} heads: {reason}")
        try:
            return Probe("upstream", _prefill(rig, backend, count))
        except _NoFastKernel as seen:
            return Probe("needed", f"a prefill with {count} heads {seen}")


def _prefill(rig: Rig, backend: Any, count: int) -> str:
    """In the expanded form, which is what a layer gives AITER in every release."""
    kernel = aiter_backend.mla_prefill_ps_asm_fwd
    launched = []

    def watched(queries: Any, *args: Any, **kwargs: Any) -> Any:
        if queries.shape[1] not in heads.FP8_KERNEL:
            raise _NoFastKernel("reaches the FP8 kernel unpadded, whose reduction would abort")
        launched.append(queries.shape[1])
        return kernel(queries, *args, **kwargs)

    def fallback(*args: Any, **kwargs: Any) -> NoReturn:
        raise _NoFastKernel("goes to flash_attn_varlen_func, whatever the log says of padding")

    vars(aiter_backend).update(mla_prefill_ps_asm_fwd=watched, flash_attn_varlen_func=fallback)
    layer = RadixAttention(count, KEY_WIDTH, KEY_WIDTH**-0.5, count, 0, v_head_dim=VALUE_WIDTH)
    q, k, v = (rig.random(_TOKENS, count, width) for width in (KEY_WIDTH, KEY_WIDTH, VALUE_WIDTH))
    batch = rig.batch([Request(cached=0, new=_TOKENS)])
    backend.init_forward_metadata(batch)
    output = backend.forward(q, k, v, layer, batch, save_kv_cache=False)
    if not launched:
        raise Refusal("unrecognised SGLang: a prefill ran none of the known AITER kernels")
    error = worst_error(output.reshape(v.shape), q, k, v, layer.scaling)
    if error > _FP8_TOLERANCE:
        raise Refusal(f"SGLang's own prefill with {count} heads is off by {error:.0%}")
    return f"a prefill with {count} heads ran mla_prefill_ps_asm_fwd with {launched[0]}"
