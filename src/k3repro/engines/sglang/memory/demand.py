"""What an arm's flags ask of a GPU's memory, with SGLang's defaults where they are silent."""

import math
from dataclasses import dataclass

from k3repro.core.engine_flags import Flags
from k3repro.core.errors import BadInput
from k3repro.core.specs import Model, Recipe
from k3repro.engines.footprint import BF16_BYTES, FP32_BYTES, Layout
from k3repro.engines.sglang.memory.fitted import STARTUP_GIB
from k3repro.engines.sglang.memory.state_pool import StatePoolFlags

_KV_BYTES = {
    "fp8_e4m3": 1,
    "fp8_e5m2": 1,
    "mxfp8": 1 + 1 / 32,
    "nvfp4": 1 / 2 + 1 / 16,
    "fp4_mx_block16": 1 / 2 + 1 / 16,
}
_SPECULATIVE_REQUESTS = 48
_DSPARK_BLOCK_TOKENS = 7
_RING_TOKENS = 16
_STATE_MEMORY_RATIO = 0.9
_GRAPH_REQUESTS = 512
_DSPARK_SHAPE = {"num_hidden_layers": 5, "num_key_value_heads": 16, "head_dim": 64}
"""Of Kimi K3's draft. It stands for any draft whose `config` does not give these keys."""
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
    state_flags: StatePoolFlags | None = None
    """With these, SGLang sizes the pool of states, and `state_slots` is only its least size."""
    startup_gib: float = 0
    most_cache_tokens: int | None = None
    """Of one GPU."""
    draft_layers: int = 0
    draft_values_per_token: int = 0
    """What the draft's cache really holds on one GPU."""
    graph_requests: int = 0
    """The largest batch that may be captured."""
    graph_widths: tuple[int, ...] = (1,)
    """The tokens that a request has in the target's graphs, and in the draft's."""
    triton_attention: bool = False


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
    draft, layout = recipe.draft_for(arm), read_layout(recipe, arm)
    states, verified_tokens = _state_flags(flags, layout.attention_dp), _verified_tokens(flags)
    ungraphed = flags.keys() & {"disable-cuda-graph", "disable-decode-cuda-graph"}
    graph_requests = _count(flags, _GRAPH_REQUESTS, "cuda-graph-max-bs-decode", "cuda-graph-max-bs")
    backend = flags.get("decode-attention-backend", flags.get("attention-backend"))
    return Demand(
        context_tokens=context_tokens,
        kv_bytes=_KV_BYTES.get(str(flags.get("kv-cache-dtype")), BF16_BYTES),
        state_slots=states.pool(states.slots or states.slots_per_request).states,
        state_bytes=BF16_BYTES if halved else FP32_BYTES,
        chunk_tokens=chunk_tokens,
        static_fraction=_static_fraction(flags, settings.env, context_tokens),
        draft_bytes=draft.size_bytes if draft else 0,
        state_flags=states,
        startup_gib=STARTUP_GIB.get(recipe.hardware.vendor, 0),
        most_cache_tokens=_count(flags, 0, "max-total-tokens") or None,
        draft_layers=_of_draft(draft, "num_hidden_layers") if draft else 0,
        draft_values_per_token=_draft_values_per_token(draft, layout) if draft else 0,
        graph_requests=0 if ungraphed else graph_requests,
        graph_widths=(verified_tokens, verified_tokens - 1) if verified_tokens else (1,),
        # AITER's buffers also grow with the context, and only Triton's have been measured.
        triton_attention=backend == "triton" or recipe.hardware.vendor == "amd",
    )


def _state_flags(flags: Flags, attention_dp: int) -> StatePoolFlags:
    verified_tokens = _verified_tokens(flags)
    replays = verified_tokens and "enable-linear-replayssm-spec" in flags
    requests = _count(
        flags, _SPECULATIVE_REQUESTS if verified_tokens else 0, "max-running-requests"
    )
    slots = _count(flags, requests if "disable-radix-cache" in flags else 0, "max-mamba-cache-size")
    return StatePoolFlags(
        slots=max(1, slots // attention_dp) if slots else None,
        requests=max(1, requests // attention_dp) if requests else None,
        slots_per_request=_slots_per_request(flags),
        verified_tokens=0 if replays else verified_tokens,
        ring_tokens=_count(flags, _RING_TOKENS, "linear-replayssm-cache-len") if replays else 0,
        memory_ratio=_number(flags, _STATE_MEMORY_RATIO, "mamba-full-memory-ratio"),
    )


def _slots_per_request(flags: Flags) -> int:
    if "disable-radix-cache" in flags:
        return 1
    strategy = flags.get("mamba-radix-cache-strategy")
    if strategy == "no_buffer":
        return 3
    return 4 if strategy == "extra_buffer_lazy" or "disable-overlap-schedule" in flags else 5


def _verified_tokens(flags: Flags) -> int:
    if "speculative-algorithm" not in flags:
        return 0
    block_tokens = _count(flags, _DSPARK_BLOCK_TOKENS, "speculative-dspark-block-size")
    return _count(flags, block_tokens + 1, "speculative-num-draft-tokens")


def _draft_values_per_token(draft: Model, layout: Layout) -> int:
    heads = math.ceil(_of_draft(draft, "num_key_value_heads") / layout.attention_tp)
    return 2 * heads * _of_draft(draft, "head_dim") * _of_draft(draft, "num_hidden_layers")


def _of_draft(draft: Model, key: str) -> int:
    value = draft.config.get(key)
    return value if isinstance(value, int) and value > 0 else _DSPARK_SHAPE[key]


def _static_fraction(flags: Flags, env: dict[str, str], context_tokens: int) -> float:
    fraction = _number(flags, Demand.static_fraction, "mem-fraction-static", most=1)
    honoured = "mem-fraction-static" in flags and _is_on(
        env, "SGLANG_AITER_HONOR_EXPLICIT_MEM_FRACTION"
    )
    if flags.get("attention-backend") == "aiter" and context_tokens > 8192 and not honoured:
        return fraction * _AITER_FRACTION
    return fraction


def _number(flags: Flags, default: float, name: str, most: float = 1e6) -> float:
    value = flags.get(name, default)
    try:
        number = float(str(value))
    except ValueError:
        number = 0
    if not 0 < number <= most:
        raise BadInput(f"{name} is {value}; give a number above 0 and at most {most:,.0f}")
    return number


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
