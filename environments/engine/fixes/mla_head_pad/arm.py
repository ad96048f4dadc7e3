"""What an arm's flags and config.json say, before any of the engine is imported."""

import importlib.util
from pathlib import Path
from typing import Any

from ..base import Refusal, Target
from . import heads

_BF16 = ("auto", "bf16", "bfloat16")


def heads_per_rank(target: Target) -> int:
    ranks = int(_flag(target, "tp-size", "tensor-parallel-size", "tp", default=1))
    if target.flags.get("enable-dp-attention"):
        ranks //= int(_flag(target, "dp-size", "data-parallel-size", "dp", default=1))
    ranks //= int(_flag(target, "attn-dp-size", default=1))  # The only spelling from 1.0.
    return int(target.model_config["num_attention_heads"]) // ranks


def why_not_applicable(target: Target) -> str | None:
    if not target.model_config.get("kv_lora_rank"):
        return "the model has no MLA"
    if _backend(target, "prefill") != "aiter":
        return "the flags do not select AITER for prefill"
    if (count := heads_per_rank(target)) in heads.ACCEPTED:
        return f"AITER accepts {count} heads a rank"
    if not _has_aiter():
        return "AMD's AITER is not installed"
    return None


def require_supported(target: Target) -> None:
    """Refuse now what the padded backend would refuse after the weights are loaded."""
    heads.padded(heads_per_rank(target))
    config = target.model_config
    widths = (config["kv_lora_rank"], config.get("qk_rope_head_dim"))
    if widths != (heads.LATENT_WIDTH, heads.ROPE_WIDTH):
        raise Refusal(
            f"AITER's kernel needs kv_lora_rank {heads.LATENT_WIDTH} and qk_rope_head_dim "
            f"{heads.ROPE_WIDTH}, and the model has {widths[0]} and {widths[1]}"
        )
    if _backend(target, "decode") == "aiter":
        raise Refusal("only prefill is padded; set decode-attention-backend: triton")
    verifies = _flag(target, "speculative-attention-mode", default="prefill")
    if target.flags.get("speculative-algorithm") and verifies != "decode":
        raise Refusal("verifying drafts is not padded; set speculative-attention-mode: decode")
    for name in ("dtype", "kv-cache-dtype"):
        if (value := _flag(target, name, default="auto")) not in _BF16:
            raise Refusal(f"AITER's kernel reads BF16, and {name} is {value}; remove that flag")
    if int(_flag(target, "dcp-size", "decode-context-parallel-size", default=1)) > 1:
        raise Refusal("AITER's kernel needs a request's whole cache on each rank; remove dcp-size")


def _flag(target: Target, *spellings: str, default: Any) -> Any:
    return next((target.flags[name] for name in spellings if target.flags.get(name)), default)


def _backend(target: Target, phase: str) -> Any:
    return _flag(target, f"{phase}-attention-backend", "attention-backend", default=None)


def _has_aiter() -> bool:
    """AITER is built only for ROCm. PyPI's package of that name is an unrelated library."""
    spec = importlib.util.find_spec("aiter")
    folders = (spec and spec.submodule_search_locations) or ()
    return any((Path(folder) / "mla.py").is_file() for folder in folders)
