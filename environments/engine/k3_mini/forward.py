"""K3's forward pass for one sequence, as plainly as it can be put. It shares nothing with SGLang.

It follows Moonshot's `modeling_kimi_linear.py` for K3, and the naive KDA of
flash-linear-attention, which that file calls. There is no cache, no chunking and no fused step.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

# MLA's two inner norms and KDA's unit vectors have this epsilon, whatever the configuration says.
_FIXED_EPSILON = 1e-6


@dataclass(frozen=True)
class Module:
    """The model's configuration, and those of its tensors whose names start with `prefix`."""

    config: dict[str, Any]
    tensors: dict[str, Tensor]
    prefix: str = ""

    def child(self, name: str) -> Module:
        return Module(self.config, self.tensors, f"{self.prefix}{name}.")

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.prefix + name]

    def linear(self, name: str, x: Tensor) -> Tensor:
        return x @ self[f"{name}.weight"].T

    def norm(self, name: str, x: Tensor, epsilon: float | None = None) -> Tensor:
        mean_square = x.square().mean(-1, keepdim=True) + (epsilon or self.config["rms_norm_eps"])
        return x / mean_square.sqrt() * self[f"{name}.weight"]


def load(folder: Path) -> Module:
    config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_type") != "kimi_linear" or not config.get("q_lora_rank"):
        raise ValueError(f"plain-k3 needs a model with K3's architecture, and {folder} has another")
    if config["num_expert_group"] != 1 or config["moe_router_activation_func"] != "sigmoid":
        raise ValueError("plain-k3 routes only as K3 does: by sigmoid, in one group of experts")
    return Module(config, load_file(folder / "model.safetensors"))


def logits(root: Module, token_ids: list[int]) -> Tensor:
    """A row for each position."""
    model, config = root.child("model"), root.config
    block_size = config.get("attn_res_block_size")
    # What the layers have added so far: a sum for each closed block, and the open block's last.
    sums = [model["embed_tokens.weight"][token_ids]]
    for index in range(config["num_hidden_layers"]):
        layer = model.child(f"layers.{index}")
        x = layer.norm("input_layernorm", _read(layer, "self_attention", sums))
        if block_size and index % block_size == 0:
            sums.append(torch.zeros_like(x))
        attend = _kda if index + 1 in config["linear_attn_config"]["kda_layers"] else _mla
        sums[-1] = sums[-1] + attend(layer.child("self_attn"), x)

        x = layer.norm("post_attention_layernorm", _read(layer, "mlp", sums))
        if index < config["first_k_dense_replace"]:
            sums[-1] = sums[-1] + _mlp(layer.child("mlp"), x)
        else:
            sums[-1] = sums[-1] + _moe(layer.child("block_sparse_moe"), x)
    return root.linear("lm_head", model.norm("norm", _read(model, "output_attn", sums)))


def _read(module: Module, name: str, sums: list[Tensor]) -> Tensor:
    """Attention residuals: each token takes a softmax over the blocks, by one learned query."""
    if len(sums) == 1:
        return sums[0]
    blocks = torch.stack(sums)
    scores = module.linear(f"{name}_res_proj", module.norm(f"{name}_res_norm", blocks))
    return (scores.softmax(0) * blocks).sum(0)


def _kda(kda: Module, x: Tensor) -> Tensor:
    """Each head keeps a matrix from keys to values, which decays, and is corrected, per token."""
    config = kda.config["linear_attn_config"]
    heads, size = config["num_heads"], config["head_dim"]
    by_head = (len(x), heads, size)
    queries, keys, values = (
        _convolve(kda.linear(f"{name}_proj", x), kda[f"{name}_conv1d.weight"]).view(by_head)
        for name in "qkv"
    )
    queries, keys = _unit(queries) / size**0.5, _unit(keys)

    rate = kda["A_log"].flatten()[:heads, None].exp()
    forget = (kda.linear("f_b_proj", kda.linear("f_a_proj", x)) + kda["dt_bias"]).view(by_head)
    if (bound := config.get("gate_lower_bound")) is None:
        decays = (-rate * functional.softplus(forget)).exp()
    else:
        decays = (bound * (rate * forget).sigmoid()).exp()
    strengths = kda.linear("b_proj", x).sigmoid()

    memory, recalled = x.new_zeros(heads, size, size), []
    for query, key, value, decay, strength in zip(
        queries, keys, values, decays, strengths, strict=True
    ):
        memory = memory * decay[:, :, None]
        error = value - torch.einsum("hk,hkv->hv", key, memory)
        memory = memory + torch.einsum("h,hk,hv->hkv", strength, key, error)
        recalled.append(torch.einsum("hk,hkv->hv", query, memory))

    if config.get("use_full_rank_gate"):
        gate = kda.linear("g_proj", x)
    else:
        gate = kda.linear("g_b_proj", kda.linear("g_a_proj", x))
    output = kda.norm("o_norm", torch.stack(recalled)).flatten(1)
    return kda.linear("o_proj", output * gate.sigmoid())


def _convolve(x: Tensor, taps: Tensor) -> Tensor:
    """Each channel over its own last few tokens. The last tap is the present one."""
    span = taps.shape[-1]
    windows = functional.pad(x, (0, 0, span - 1, 0)).unfold(0, span, 1)
    return functional.silu((windows * taps[:, 0]).sum(-1))


def _unit(x: Tensor) -> Tensor:
    return x / (x.square().sum(-1, keepdim=True) + _FIXED_EPSILON).sqrt()


def _mla(mla: Module, x: Tensor) -> Tensor:
    """K3 rotates nothing: the "rope" channels are only a part of the key that all heads share."""
    config = mla.config
    by_head = (len(x), config["num_attention_heads"], -1)
    query_latent = mla.norm("q_a_layernorm", mla.linear("q_a_proj", x), _FIXED_EPSILON)
    queries = mla.linear("q_b_proj", query_latent).view(by_head)
    latent, shared = mla.linear("kv_a_proj_with_mqa", x).tensor_split([config["kv_lora_rank"]], -1)
    expanded = mla.linear("kv_b_proj", mla.norm("kv_a_layernorm", latent, _FIXED_EPSILON))
    own, values = expanded.view(by_head).tensor_split([config["qk_nope_head_dim"]], -1)
    keys = torch.cat([own, shared[:, None].expand(by_head)], -1)

    scores = torch.einsum("thd,shd->hts", queries, keys) / keys.shape[-1] ** 0.5
    future = torch.ones(len(x), len(x), dtype=torch.bool).triu(1)
    attention = scores.masked_fill(future, -torch.inf).softmax(-1)
    output = torch.einsum("hts,shd->thd", attention, values).flatten(1)
    if config.get("mla_use_output_gate"):
        output = output * mla.linear("g_proj", x).sigmoid()
    return mla.linear("o_proj", output)


def _moe(moe: Module, x: Tensor) -> Tensor:
    """Every expert runs on every token, and those that were not chosen get a share of zero."""
    config = moe.config
    scores = moe.linear("gate", x).sigmoid()
    # The bias decides who is chosen, and has no part in the shares.
    chosen = (scores + moe["gate.e_score_correction_bias"]).topk(config["num_experts_per_token"])
    shares = scores * torch.zeros_like(scores).scatter(1, chosen.indices, 1.0)
    if config["moe_renormalize"] and config["num_experts_per_token"] > 1:
        shares = shares / shares.sum(-1, keepdim=True)

    is_latent = config.get("routed_expert_hidden_size")
    given = moe.linear("routed_expert_down_proj", x) if is_latent else x
    routed = config["routed_scaling_factor"] * sum(
        share[:, None] * _mlp(moe.child(f"experts.{expert}"), given, ("w1", "w3", "w2"))
        for expert, share in enumerate(shares.T)
    )
    if is_latent:
        if config.get("latent_moe_use_norm"):
            routed = moe.norm("routed_expert_norm", routed)
        routed = moe.linear("routed_expert_up_proj", routed)
    return routed + _mlp(moe.child("shared_experts"), x)


def _mlp(
    mlp: Module, x: Tensor, names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj")
) -> Tensor:
    gate, up = mlp.linear(names[0], x), mlp.linear(names[1], x)
    opening = gate.sigmoid()
    if mlp.config["hidden_act"] == "situ":  # SwiGLU, with a soft cap on both unbounded factors.
        gate = _capped(gate, mlp.config.get("activation_situ_beta") or 1.0)
        up = _capped(up, mlp.config.get("activation_situ_linear_beta"))
    return mlp.linear(names[2], opening * gate * up)


def _capped(x: Tensor, cap: float | None) -> Tensor:
    return x if cap is None else cap * (x / cap).tanh()
