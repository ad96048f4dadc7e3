"""Which tensors a K3 checkpoint holds, and how widely each one's random values are spread.

A trained model's initial values would hide faults: norms of one, biases of zero, and activations
too small to reach SiTU's caps. These are spread so that leaving any part out moves the logits.
"""

import math
from dataclasses import dataclass
from typing import Any

Config = dict[str, Any]


@dataclass(frozen=True)
class Draw:
    shape: tuple[int, ...]
    deviation: float
    mean: float = 0.0
    same_as: str | None = None
    """The name of a tensor whose values it takes, in any model with the same seed."""


def checkpoint(config: Config) -> dict[str, Draw]:
    hidden, vocabulary = config["hidden_size"], config["vocab_size"]
    draws = {
        "model.embed_tokens.weight": Draw((vocabulary, hidden), 1.0),
        "model.norm.weight": _norm(hidden),
        "lm_head.weight": _matrix(vocabulary, hidden, gain=2),
        **_residual_query(config, "model.output_attn"),
    }
    for index in range(config["num_hidden_layers"]):
        draws |= _under(f"model.layers.{index}", _layer(config, index))
    return draws


def _layer(config: Config, index: int) -> dict[str, Draw]:
    hidden = config["hidden_size"]
    is_kda = index + 1 in config["linear_attn_config"]["kda_layers"]
    if index < config["first_k_dense_replace"]:
        feed_forward = _under("mlp", _mlp(hidden, config["intermediate_size"]))
    else:
        feed_forward = _under("block_sparse_moe", _moe(config))
    return {
        "input_layernorm.weight": _norm(hidden),
        "post_attention_layernorm.weight": _norm(hidden),
        **_residual_query(config, "self_attention"),
        **_residual_query(config, "mlp"),
        **_under("self_attn", _kda(config) if is_kda else _mla(config)),
        **feed_forward,
    }


def _residual_query(config: Config, name: str) -> dict[str, Draw]:
    if not config.get("attn_res_block_size"):
        return {}
    return {
        f"{name}_res_norm.weight": _norm(config["hidden_size"]),
        f"{name}_res_proj.weight": _matrix(1, config["hidden_size"], gain=0.7),
    }


def _kda(config: Config) -> dict[str, Draw]:
    hidden, kda = config["hidden_size"], config["linear_attn_config"]
    heads, size = kda["num_heads"], kda["head_dim"]
    width = heads * size
    draws = {
        # K3 stores one value for each channel of a head, and uses the first of them for its heads.
        "A_log": Draw((max(heads, size),), 0.25),
        # Some channels forget within a token, and some remember across a chunk of 64.
        "dt_bias": Draw((width,), 2.0, mean=-4.0),
        "f_a_proj.weight": _matrix(size, hidden),
        "f_b_proj.weight": _matrix(width, size),
        "b_proj.weight": _matrix(heads, hidden),
        "o_norm.weight": _norm(size),
        "o_proj.weight": _matrix(hidden, width, gain=2),
    }
    for name in "qkv":
        draws[f"{name}_proj.weight"] = _matrix(width, hidden)
        draws[f"{name}_conv1d.weight"] = Draw((width, 1, kda["short_conv_kernel_size"]), 0.5)
    if kda.get("use_full_rank_gate"):
        draws["g_proj.weight"] = _matrix(width, hidden)
    else:
        draws["g_a_proj.weight"] = _matrix(size, hidden)
        draws["g_b_proj.weight"] = _matrix(width, size)
    return draws


def _mla(config: Config) -> dict[str, Draw]:
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    own, shared, value = (config[f"{part}_head_dim"] for part in ("qk_nope", "qk_rope", "v"))
    query_rank, latent = config["q_lora_rank"], config["kv_lora_rank"]
    draws = {
        "q_a_proj.weight": _matrix(query_rank, hidden),
        "q_a_layernorm.weight": _norm(query_rank),
        # Sharp attention, since an average over many positions is close to nothing.
        "q_b_proj.weight": _matrix(heads * (own + shared), query_rank, gain=2),
        "kv_a_proj_with_mqa.weight": _matrix(latent + shared, hidden),
        "kv_a_layernorm.weight": _norm(latent),
        "kv_b_proj.weight": _matrix(heads * (own + value), latent),
        "o_proj.weight": _matrix(hidden, heads * value, gain=2),
    }
    if config.get("mla_use_output_gate"):
        draws["g_proj.weight"] = _matrix(heads * value, hidden)
    return draws


def _moe(config: Config) -> dict[str, Draw]:
    hidden, experts = config["hidden_size"], config["num_experts"]
    inner, latent = config["moe_intermediate_size"], config.get("routed_expert_hidden_size")
    draws = {
        "gate.weight": _matrix(experts, hidden),
        "gate.e_score_correction_bias": Draw((experts,), 0.05),
        **_under("shared_experts", _mlp(hidden, inner * config["num_shared_experts"])),
    }
    gain = 0.5
    if latent:
        draws["routed_expert_down_proj.weight"] = _matrix(latent, hidden)
        draws["routed_expert_up_proj.weight"] = _matrix(hidden, latent)
    if latent and config.get("latent_moe_use_norm"):
        draws["routed_expert_norm.weight"] = _norm(latent)
        # The norm would cancel `routed_scaling_factor`, and so hide an engine that drops it,
        # unless the mean square of the experts' output is about as small as the norm's epsilon.
        gain = 0.5 * math.sqrt(config["rms_norm_eps"])
    for expert in range(experts):
        draws |= _under(
            f"experts.{expert}", _mlp(latent or hidden, inner, ("w1", "w3", "w2"), gain)
        )
    return draws


def _mlp(
    outer: int,
    inner: int,
    names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj"),
    gain: float = 1.0,
) -> dict[str, Draw]:
    gate, up, down = names
    return {
        f"{gate}.weight": _matrix(inner, outer, gain=2),
        f"{up}.weight": _matrix(inner, outer, gain=8),
        f"{down}.weight": _matrix(outer, inner, gain=gain / 10),
    }


def _matrix(rows: int, columns: int, gain: float = 1.0) -> Draw:
    return Draw((rows, columns), gain / math.sqrt(columns))


def _norm(size: int) -> Draw:
    return Draw((size,), 0.25, mean=1.0)


def _under(module: str, draws: dict[str, Draw]) -> dict[str, Draw]:
    return {f"{module}.{name}": draw for name, draw in draws.items()}
