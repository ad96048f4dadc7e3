"""Whether a model fits a GPU, worked out before anything is downloaded.

The arithmetic is that of SGLang's `kv_cache_configurator.py` and `pool_configurator.py` in 0.5.17.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from k3repro.analysis import footprint
from k3repro.analysis.footprint import FP32_BYTES, Layout, ModelShape, read_shape
from k3repro.analysis.memory_fitted import CAPTURE_GIB, LOADING_GIB, STARTUP_GIB
from k3repro.analysis.memory_flags import Demand, read_demand, read_layout
from k3repro.analysis.state_pool import StatePool
from k3repro.core.specs import Hardware, Recipe

GIB = 2**30
ONE_NODE = Layout(tp=8)

_GRAPH_BYTES_PER_TOKEN = 2 * 2**20
"""SGLang's own allowance, in `reserve_for_graph_mb`."""
_TRITON_KV_SPLITS = 256
_INT32_BYTES, _INT64_BYTES = 4, 8


@dataclass(frozen=True)
class MemoryPlan:
    """The memory of one GPU: with pipeline parallelism, of the fullest.

    The caches' sizes are for one whole context. SGLang then gives them the headroom too.
    """

    memory_gib: float
    static_fraction: float
    context_tokens: int
    weights_gib: float
    draft_gib: float | None
    """None is a draft of unknown size."""
    mla_cache_gib: float
    kda_state_gib: float
    convolution_state_gib: float
    attention_residuals_gib: float
    startup_gib: float = 0
    loading_gib: float = 0
    draft_cache_gib: float = 0
    """What SGLang sets aside: as much for a layer of the draft as for one of the target."""
    unused_draft_cache_gib: float = 0
    """The part of that which the draft's smaller layers leave free."""
    replay_gib: float = 0
    graphs_gib: float = 0
    """With the table of each request's tokens. Both come after the pools, out of the reserve."""
    running_requests: int = 1
    """With data-parallel attention, this and the tokens are those of one replica."""
    most_cache_tokens: int | None = None

    @property
    def all_weights_gib(self) -> float:
        return self.weights_gib + (self.draft_gib or 0)

    @property
    def state_gib(self) -> float:
        return self._context_gib + self._state_pool_gib + self.attention_residuals_gib

    @property
    def overhead_gib(self) -> float:
        return self.startup_gib + self.loading_gib

    @property
    def reserved_gib(self) -> float:
        """What SGLang keeps for activations and graphs, less the residuals, which are some."""
        kept_gib = (self.memory_gib - self.startup_gib) * (1 - self.static_fraction)
        return max(0, kept_gib - self.attention_residuals_gib)

    @property
    def headroom_gib(self) -> float:
        taken_gib = self.overhead_gib + self.all_weights_gib + self.state_gib + self.reserved_gib
        return self.memory_gib - taken_gib

    @property
    def pools_gib(self) -> float:
        """What the loaded weights leave of the static share, for the states and the cache."""
        static_gib = (self.memory_gib - self.startup_gib) * self.static_fraction
        return static_gib - self.loading_gib - self.all_weights_gib

    @property
    def cache_room_gib(self) -> float:
        return self.pools_gib - self._state_pool_gib

    @property
    def loads(self) -> bool:
        return self.all_weights_gib <= self.memory_gib

    @property
    def starts(self) -> bool:
        return self.cache_tokens > 0 and self.running_requests > 0

    @property
    def fits(self) -> bool:
        return self.headroom_gib >= 0

    @property
    def cache_tokens(self) -> int:
        """How many tokens the server's cache will hold, over all the GPUs that DCP shards it on."""
        if not self._context_gib:
            return self.context_tokens if self.fits else 0
        tokens = max(0, int(self.context_tokens * self.cache_room_gib / self._context_gib))
        return min(tokens, self.most_cache_tokens or tokens)

    @property
    def free_gib(self) -> float:
        """What is left for activations once the graphs are captured."""
        return self.memory_gib - sum(gib for _, gib in self._allocated())

    def rows(self) -> list[tuple[str, float]]:
        """Labels and GiB with one whole context in the cache, which add up to the GPU's memory."""
        return [
            *self._before_the_cache(),
            ("MLA cache", self.mla_cache_gib),
            *([("draft's cache", self.draft_cache_gib)] if self.draft_cache_gib else []),
            ("attention residuals", self.attention_residuals_gib),
            ("reserved for activations", self.reserved_gib),
            ("headroom", self.headroom_gib),
        ]

    def allocation(self) -> list[tuple[str, float]]:
        """Labels and GiB of the server as it starts, which add up to the GPU's memory."""
        return [*self._allocated(), ("free for activations", self.free_gib)]

    @property
    def explanation(self) -> str:
        uncounted = " The draft is not counted: its size is unknown."
        return self._verdict() + (uncounted if self.draft_gib is None else "")

    @property
    def _context_gib(self) -> float:
        return self.mla_cache_gib + self.draft_cache_gib

    @property
    def _state_pool_gib(self) -> float:
        return self.kda_state_gib + self.convolution_state_gib + self.replay_gib

    def _before_the_cache(self) -> list[tuple[str, float]]:
        return [
            ("driver and collectives", self.startup_gib),
            ("weights", self.weights_gib),
            ("added by loading", self.loading_gib),
            *([("draft weights", self.draft_gib)] if self.draft_gib else []),
            ("KDA state", self.kda_state_gib),
            ("convolution state", self.convolution_state_gib),
            *([("replay buffers", self.replay_gib)] if self.replay_gib else []),
        ]

    def _allocated(self) -> list[tuple[str, float]]:
        contexts = self.cache_tokens / self.context_tokens
        drafts_gib = contexts * (self.draft_cache_gib - self.unused_draft_cache_gib)
        return [
            *self._before_the_cache(),
            ("MLA cache", contexts * self.mla_cache_gib),
            *([("draft's cache", drafts_gib)] if drafts_gib else []),
            ("graphs and their buffers", self.graphs_gib),
        ]

    def _verdict(self) -> str:
        weights, memory = f"{self.all_weights_gib:.1f} GiB", f"{self.memory_gib:.1f} GiB"
        if not self.loads:
            return f"It does not load: the weights alone take {weights} of a GPU that has {memory}."
        needs = (
            f"{weights} of weights, {self.state_gib:.1f} GiB of state for {self.context_tokens:,} "
            f"tokens and {self.reserved_gib + self.overhead_gib:.1f} GiB of reserve and overhead"
        )
        if self.fits:
            return f"It fits: {needs} leave {self.headroom_gib:.1f} GiB of a GPU's {memory}."
        room = f"room for {self.cache_tokens:,} tokens" if self.cache_tokens else "no room"
        return (
            f"The weights load, but the whole context does not fit: {needs} are "
            f"{-self.headroom_gib:.1f} GiB more than a GPU's {memory}, so the cache has {room}."
        )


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
