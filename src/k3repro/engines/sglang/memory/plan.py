"""Whether a model fits a GPU, worked out before anything is downloaded.

The arithmetic is that of SGLang's `kv_cache_configurator.py` and `pool_configurator.py` in 0.5.17.
"""

from collections.abc import Sequence
from dataclasses import replace

from k3repro.core.specs import Hardware, Recipe
from k3repro.engines import footprint
from k3repro.engines.footprint import FP32_BYTES, Layout, ModelShape, read_shape
from k3repro.engines.memory import MemoryPlan
from k3repro.engines.sglang.memory.demand import Demand, read_demand, read_layout
from k3repro.engines.sglang.memory.fitted import CAPTURE_GIB, LOADING_GIB, STARTUP_GIB
from k3repro.engines.sglang.memory.state_pool import StatePool

GIB = 2**30
ONE_NODE = Layout(tp=8)

_GRAPH_BYTES_PER_TOKEN = 2 * 2**20
"""SGLang's own allowance, in `reserve_for_graph_mb`."""
_TRITON_KV_SPLITS = 256
_INT32_BYTES, _INT64_BYTES = 4, 8


def plan_memory(recipe: Recipe, arm: str) -> MemoryPlan | None:
    """None where there is no GPU of known size, or the model is not of Kimi K3's family."""
    shape, memory_gib = read_shape(recipe.model.config), _gpu_memory_gib(recipe.hardware)
    if shape is None or memory_gib is None:
        return None
    demand = read_demand(recipe, arm, shape.max_position_embeddings, memory_gib)
    return plan_gpu(shape, memory_gib, read_layout(recipe, arm), demand)


def compare_hardware(
    recipe: Recipe, arm: str, hardware: Sequence[Hardware]
) -> list[tuple[Hardware, MemoryPlan]]:
    """One request of the arm's context on eight of each GPU. Those with no plan are left out."""
    shape = read_shape(recipe.model.config)
    plans = []
    for candidate in hardware:
        if shape and (memory_gib := _gpu_memory_gib(candidate)):
            demand = read_demand(recipe, arm, shape.max_position_embeddings, memory_gib)
            # The arm's pool of states was sized for its own hardware.
            alone = replace(
                demand, state_slots=1, state_flags=None, startup_gib=STARTUP_GIB[candidate.vendor]
            )
            plans.append((candidate, plan_gpu(shape, memory_gib, ONE_NODE, alone)))
    return plans


def plan_gpu(shape: ModelShape, memory_gib: float, layout: Layout, demand: Demand) -> MemoryPlan:
    stages = layout.stages(shape.num_hidden_layers)
    plans = (_plan_stage(shape, memory_gib, layout, demand, layers) for layers in stages)
    return min(plans, key=lambda plan: (plan.loads, plan.cache_tokens, plan.headroom_gib))


def _plan_stage(
    shape: ModelShape, memory_gib: float, layout: Layout, demand: Demand, layers: range
) -> MemoryPlan:
    cached_gib = demand.context_tokens * demand.kv_bytes / GIB
    # DCP does not shard the draft's cache.
    set_aside = demand.draft_layers * (shape.kv_lora_rank + shape.qk_rope_head_dim)
    residual_bytes = footprint.residual_bytes_per_token(shape, layers)
    loaded = MemoryPlan(
        memory_gib=memory_gib,
        static_fraction=demand.static_fraction,
        context_tokens=demand.context_tokens,
        weights_gib=footprint.weight_bytes(shape, layout, layers) / GIB,
        draft_gib=None if demand.draft_bytes is None else demand.draft_bytes / layout.tp / GIB,
        mla_cache_gib=cached_gib * footprint.cached_values_per_token(shape, layout, layers),
        kda_state_gib=0,
        convolution_state_gib=0,
        attention_residuals_gib=demand.chunk_tokens * residual_bytes / GIB,
        startup_gib=demand.startup_gib,
        loading_gib=LOADING_GIB,
        draft_cache_gib=cached_gib * set_aside,
        unused_draft_cache_gib=cached_gib * (set_aside - demand.draft_values_per_token),
        most_cache_tokens=demand.most_cache_tokens and demand.most_cache_tokens * layout.dcp,
    )
    kda_bytes = footprint.state_values_per_slot(shape, layout, layers) * demand.state_bytes
    convolution_bytes = footprint.convolution_bytes_per_slot(shape, layout, layers)
    replay_bytes = footprint.replay_bytes_per_token(shape, layout, layers)
    if flags := demand.state_flags:
        pool = flags.pool_in(loaded.pools_gib * GIB, kda_bytes + convolution_bytes, replay_bytes)
    else:
        pool = StatePool(demand.state_slots)
    return replace(
        loaded,
        kda_state_gib=pool.states * kda_bytes / GIB,
        convolution_state_gib=pool.states * convolution_bytes / GIB,
        replay_gib=pool.rings * pool.ring_tokens * replay_bytes / GIB,
        graphs_gib=_graphs_gib(shape, layout, demand, pool.requests),
        running_requests=pool.requests,
    )


def _graphs_gib(shape: ModelShape, layout: Layout, demand: Demand, requests: int) -> float:
    table_gib = (requests + 1) * demand.context_tokens * _INT32_BYTES / GIB
    if not demand.graph_requests:
        return table_gib
    token_bytes: float = _GRAPH_BYTES_PER_TOKEN
    if demand.triton_attention:
        # `init_cuda_graph_state`: the indices of a whole context, and each split's partial output.
        heads = shape.num_attention_heads / layout.attention_tp
        token_bytes += demand.context_tokens * _INT64_BYTES
        token_bytes += heads * _TRITON_KV_SPLITS * shape.kv_lora_rank * FP32_BYTES
    tokens = min(requests, demand.graph_requests) * sum(demand.graph_widths)
    return table_gib + CAPTURE_GIB * len(demand.graph_widths) + tokens * token_bytes / GIB


def _gpu_memory_gib(hardware: Hardware) -> float | None:
    return None if hardware.vendor == "cpu" else hardware.memory_gib
