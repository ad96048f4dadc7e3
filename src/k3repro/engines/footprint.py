"""The bytes that a model of Kimi K3's family takes on one GPU, from its configuration.

Shapes, types and what is sharded follow SGLang's `srt/models/kimi_k3.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, NonNegativeInt, PositiveInt, ValidationError

from k3repro.core.errors import BadInput

BF16_BYTES = 2
FP32_BYTES = 4
MXFP4_BYTES = 1 / 2 + 1 / 32
"""Four bits a weight, and a one-byte scale for every 32."""
# Layers and stages are walked one by one, and a shared run may state any number of them.
_MOST_LAYERS = 4096


class LinearAttention(BaseModel, frozen=True):
    num_heads: PositiveInt
    head_dim: PositiveInt
    short_conv_kernel_size: PositiveInt
    use_full_rank_gate: Literal[True]
    full_attn_layers: frozenset[int]
    """The MLA layers, counted from 1."""


class Quantization(BaseModel, frozen=True):
    format: Literal["mxfp4-pack-quantized"]


class ModelShape(BaseModel, frozen=True):
    """The keys of config.json that decide memory."""

    vocab_size: PositiveInt
    hidden_size: PositiveInt
    num_hidden_layers: Annotated[PositiveInt, Field(le=_MOST_LAYERS)]
    max_position_embeddings: PositiveInt
    attn_res_block_size: PositiveInt
    num_attention_heads: PositiveInt
    q_lora_rank: PositiveInt
    kv_lora_rank: PositiveInt
    qk_nope_head_dim: PositiveInt
    qk_rope_head_dim: NonNegativeInt
    v_head_dim: PositiveInt
    mla_use_output_gate: bool
    linear_attn_config: LinearAttention
    first_k_dense_replace: NonNegativeInt
    intermediate_size: PositiveInt
    num_experts: PositiveInt
    num_shared_experts: NonNegativeInt
    moe_intermediate_size: PositiveInt
    routed_expert_hidden_size: PositiveInt
    quantization_config: Quantization

    def is_mla(self, layer: int) -> bool:
        return layer + 1 in self.linear_attn_config.full_attn_layers


@dataclass(frozen=True)
class Layout:
    """How a model is spread over GPUs."""

    tp: int = 1
    pp: int = 1
    dcp: int = 1
    ep: int = 1
    attention_dp: int = 1
    expert_alignment: int = 128
    """The MXFP4 kernels pad a GPU's slice of each expert to a multiple of this."""

    @property
    def attention_tp(self) -> float:
        return self.tp / self.attention_dp

    def stages(self, layers: int) -> list[range]:
        """Each pipeline stage's layers. As in SGLang, the last stages take the remainder."""
        if self.pp > _MOST_LAYERS:
            raise BadInput(f"pp-size is {self.pp}, and the model has only {layers} layers")
        size, remainder = divmod(layers, self.pp)
        short = self.pp - remainder
        starts = [stage * size + max(0, stage - short) for stage in range(self.pp + 1)]
        return [range(starts[stage], starts[stage + 1]) for stage in range(self.pp)]


def read_shape(config: Mapping[str, JsonValue]) -> ModelShape | None:
    """None for a model of another family, or one whose configuration is given only in part."""
    try:
        return ModelShape.model_validate(config)
    except ValidationError:
        return None


def weight_bytes(shape: ModelShape, layout: Layout, layers: range) -> float:
    hidden = shape.hidden_size
    table = shape.vocab_size * hidden * BF16_BYTES
    total = table / layout.attention_tp if 0 in layers else 0.0
    if shape.num_hidden_layers - 1 in layers:
        # The head, the final norm, and the final residual mix's norm and projection.
        total += table / layout.tp + 3 * hidden * BF16_BYTES
    for layer in layers:
        attention = _mla_bytes if shape.is_mla(layer) else _kda_bytes
        mlp = _dense_bytes if layer < shape.first_k_dense_replace else _moe_bytes
        # Attention and the MLP each have a norm, and a norm and a projection to mix residuals.
        total += attention(shape, layout) + mlp(shape, layout) + 6 * hidden * BF16_BYTES
    return total


def cached_values_per_token(shape: ModelShape, layout: Layout, layers: range) -> float:
    """All heads share MLA's latent, so tensor parallelism copies it and only DCP divides it."""
    latent = shape.kv_lora_rank + shape.qk_rope_head_dim
    return sum(map(shape.is_mla, layers)) * latent / layout.dcp


def state_values_per_slot(shape: ModelShape, layout: Layout, layers: range) -> float:
    return _kda_channels(shape, layout, layers) * shape.linear_attn_config.head_dim


def convolution_bytes_per_slot(shape: ModelShape, layout: Layout, layers: range) -> float:
    """The previous inputs of q, k and v."""
    window = shape.linear_attn_config.short_conv_kernel_size - 1
    return 3 * _kda_channels(shape, layout, layers) * window * BF16_BYTES


def replay_bytes_per_token(shape: ModelShape, layout: Layout, layers: range) -> float:
    """What a ring keeps to redo a KDA step: four vectors in BF16, and the gate and beta in FP32."""
    channels = _kda_channels(shape, layout, layers)
    heads = channels / shape.linear_attn_config.head_dim
    return channels * (4 * BF16_BYTES + FP32_BYTES) + heads * FP32_BYTES


def residual_bytes_per_token(shape: ModelShape, layers: range) -> float:
    """A stage also holds the blocks of the stages before it."""
    return ceil(layers.stop / shape.attn_res_block_size) * shape.hidden_size * BF16_BYTES


def _kda_channels(shape: ModelShape, layout: Layout, layers: range) -> float:
    kda = shape.linear_attn_config
    count = len(layers) - sum(map(shape.is_mla, layers))
    return count * kda.num_heads * kda.head_dim / layout.attention_tp


def _mla_bytes(shape: ModelShape, layout: Layout) -> float:
    ranks = shape.q_lora_rank + shape.kv_lora_rank
    down_projections_and_norms = shape.hidden_size * (ranks + shape.qk_rope_head_dim) + ranks
    head = (
        shape.q_lora_rank * (shape.qk_nope_head_dim + shape.qk_rope_head_dim)
        + shape.kv_lora_rank * (shape.qk_nope_head_dim + shape.v_head_dim)
        + shape.hidden_size * shape.v_head_dim * (2 if shape.mla_use_output_gate else 1)
    )
    heads = shape.num_attention_heads / layout.attention_tp
    return (down_projections_and_norms + heads * head) * BF16_BYTES


def _kda_bytes(shape: ModelShape, layout: Layout) -> float:
    kda, hidden = shape.linear_attn_config, shape.hidden_size
    decay_down_and_norm = (hidden + 1) * kda.head_dim * BF16_BYTES
    # q, k, v, the gate and the output; beta; the decay's up projection.
    projections = 5 * hidden * kda.head_dim + hidden + kda.head_dim**2
    # Three convolutions, the decay's bias and its rate.
    in_fp32 = (3 * kda.short_conv_kernel_size + 1) * kda.head_dim + 1
    heads = kda.num_heads / layout.attention_tp
    return decay_down_and_norm + heads * (projections * BF16_BYTES + in_fp32 * FP32_BYTES)


def _dense_bytes(shape: ModelShape, layout: Layout) -> float:
    return 3 * shape.hidden_size * shape.intermediate_size * BF16_BYTES / layout.tp


def _moe_bytes(shape: ModelShape, layout: Layout) -> float:
    hidden, latent = shape.hidden_size, shape.routed_expert_hidden_size
    router = shape.num_experts * (hidden * BF16_BYTES + FP32_BYTES)
    latent_projections_and_norm = (2 * hidden + 1) * latent * BF16_BYTES
    shared = 3 * hidden * shape.moe_intermediate_size * shape.num_shared_experts * BF16_BYTES
    width = shape.moe_intermediate_size * layout.ep / layout.tp
    padded_width = ceil(width / layout.expert_alignment) * layout.expert_alignment
    routed = ceil(shape.num_experts / layout.ep) * 3 * latent * padded_width * MXFP4_BYTES
    return router + latent_projections_and_norm + shared / layout.tp + routed
