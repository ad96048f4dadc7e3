"""What an arm's flags ask of a GPU's memory, with SGLang's defaults where they are silent."""

from dataclasses import dataclass

from k3repro.analysis.footprint import BF16_BYTES, FP32_BYTES, Layout
from k3repro.core.errors import BadInput
from k3repro.core.specs import Flags, Recipe

_KV_BYTES = {
    "fp8_e4m3": 1,
    "fp8_e5m2": 1,
    "mxfp8": 1 + 1 / 32,
    "nvfp4": 1 / 2 + 1 / 16,
    "fp4_mx_block16": 1 / 2 + 1 / 16,
}
_RADIX_SLOTS_PER_REQUEST = 5
_SPECULATIVE_REQUESTS = 48
_DSPARK_BLOCK_TOKENS = 7
_AITER_FRACTION = 0.85
"""SGLang keeps back more for AITER's workspace when it serves all attention at long contexts."""


@dataclass(frozen=True)
class Demand:
    """What one GPU is asked to hold, besides the target's weights."""

    context_tokens: int
    kv_bytes: float = BF16_BYTES
    """Of one cached value."""
    state_slots: int = 1
    state_bytes: int = FP32_BYTES
    """Of one value of KDA's state."""
    chunk_tokens: int = 8192
    static_fraction: float = 0.85
    draft_bytes: int | None = 0
    """The whole draft. None is a draft of unknown size."""


def read_layout(recipe: Recipe, arm: str) -> Layout:
    settings = recipe.settings(arm)
    flags = settings.flags
    # Without this flag, data parallelism makes whole replicas, and one GPU's share is the same.
    dp = _count(flags, 1, "dp-size", "data-parallel-size", "dp")
    attention_dp = dp if "enable-dp-attention" in flags else 1
    wide = recipe.hardware.vendor == "amd" and not _is_on(settings.env, "SGLANG_AITER_K3_OPT")
    return Layout(
        tp=_count(flags, 1, "tp-size", "tensor-parallel-size", "tp"),
        pp=_count(flags, 1, "pp-size", "pipeline-parallel-size"),
        dcp=_count(flags, 1, "dcp-size", "decode-context-parallel-size"),
        ep=_count(flags, 1, "ep-size", "expert-parallel-size", "ep"),
        attention_dp=_count(flags, attention_dp, "attn-dp-size", "attention-data-parallel-size"),
        expert_alignment=256 if wide else 128,
    )


def read_demand(recipe: Recipe, arm: str, longest_tokens: int, memory_gib: float) -> Demand:
    settings = recipe.settings(arm)
    flags = settings.flags
    context_tokens = _count(flags, recipe.model.context_tokens or longest_tokens, "context-length")
    if str(flags.get("chunked-prefill-size")) == "-1":
        chunk_tokens = context_tokens
    else:
        chunk_tokens = _count(flags, 16_384 if memory_gib >= 160 else 8192, "chunked-prefill-size")
    halved = flags.get("mamba-ssm-dtype") in ("bfloat16", "float16")
    draft = recipe.draft_for(arm)
    return Demand(
        context_tokens=context_tokens,
        kv_bytes=_KV_BYTES.get(str(flags.get("kv-cache-dtype")), BF16_BYTES),
        state_slots=_state_slots(flags, read_layout(recipe, arm).attention_dp),
        state_bytes=BF16_BYTES if halved else FP32_BYTES,
        chunk_tokens=chunk_tokens,
        static_fraction=_static_fraction(flags, settings.env, context_tokens),
        draft_bytes=draft.size_bytes if draft else 0,
    )


def _state_slots(flags: Flags, attention_dp: int) -> int:
    speculative = "speculative-algorithm" in flags
    per_request = 1 if "disable-radix-cache" in flags else _RADIX_SLOTS_PER_REQUEST
    requests = _count(flags, _SPECULATIVE_REQUESTS if speculative else 1, "max-running-requests")
    slots = max(1, _count(flags, requests * per_request, "max-mamba-cache-size") // attention_dp)
    if not speculative or "enable-linear-replayssm-spec" in flags:
        return slots
    # Without replay, a state is kept for every token that is verified, and for a padding request.
    block_tokens = _count(flags, _DSPARK_BLOCK_TOKENS, "speculative-dspark-block-size")
    verified_tokens = _count(flags, block_tokens + 1, "speculative-num-draft-tokens")
    running = min(max(1, requests // attention_dp), slots // per_request)
    return slots + (running + 1) * verified_tokens


def _static_fraction(flags: Flags, env: dict[str, str], context_tokens: int) -> float:
    value = flags.get("mem-fraction-static", Demand.static_fraction)
    try:
        fraction = float(str(value))
    except ValueError:
        fraction = 0
    if not 0 < fraction <= 1:
        raise BadInput(f"mem-fraction-static is {value}; give a number above 0 and at most 1")
    honoured = "mem-fraction-static" in flags and _is_on(
        env, "SGLANG_AITER_HONOR_EXPLICIT_MEM_FRACTION"
    )
    if flags.get("attention-backend") == "aiter" and context_tokens > 8192 and not honoured:
        return fraction * _AITER_FRACTION
    return fraction


def _count(flags: Flags, default: int, *names: str) -> int:
    for name in names:
        if name in flags:
            text = str(flags[name])
            if not text.isdecimal() or int(text) < 1:
                raise BadInput(f"{name} is {text}; give a whole number of at least 1")
            return int(text)
    return default


def _is_on(env: dict[str, str], name: str) -> bool:
    return env.get(name, "").lower() in ("1", "true")
