"""Whether a model fits a GPU, worked out before anything is downloaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from k3repro.analysis import footprint
from k3repro.analysis.footprint import Layout, Shape, read_shape
from k3repro.analysis.memory_flags import Demand, read_demand, read_layout
from k3repro.core.specs import Hardware, Recipe

GIB = 2**30
ONE_NODE = Layout(tp=8)


@dataclass(frozen=True)
class MemoryPlan:
    """The memory of one GPU: with pipeline parallelism, of the fullest."""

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

    @property
    def all_weights_gib(self) -> float:
        return self.weights_gib + (self.draft_gib or 0)

    @property
    def state_gib(self) -> float:
        kda_gib = self.kda_state_gib + self.convolution_state_gib
        return self.mla_cache_gib + kda_gib + self.attention_residuals_gib

    @property
    def reserved_gib(self) -> float:
        """What SGLang keeps for activations and graphs, less the residuals, which are some."""
        return max(0, self.memory_gib * (1 - self.static_fraction) - self.attention_residuals_gib)

    @property
    def headroom_gib(self) -> float:
        return self.memory_gib - self.all_weights_gib - self.state_gib - self.reserved_gib

    @property
    def loads(self) -> bool:
        return self.all_weights_gib <= self.memory_gib

    @property
    def fits(self) -> bool:
        return self.headroom_gib >= 0

    @property
    def cache_tokens(self) -> int:
        """How many tokens the MLA cache can hold, if it takes all the headroom."""
        if not self.mla_cache_gib:
            return self.context_tokens if self.fits else 0
        return max(0, int(self.context_tokens * (1 + self.headroom_gib / self.mla_cache_gib)))

    def rows(self) -> list[tuple[str, float]]:
        """Labels and GiB, which add up to the GPU's memory."""
        return [
            ("weights", self.weights_gib),
            *([("draft weights", self.draft_gib)] if self.draft_gib else []),
            ("MLA cache", self.mla_cache_gib),
            ("KDA state", self.kda_state_gib),
            ("convolution state", self.convolution_state_gib),
            ("attention residuals", self.attention_residuals_gib),
            ("reserved for activations", self.reserved_gib),
            ("headroom", self.headroom_gib),
        ]

    @property
    def explanation(self) -> str:
        uncounted = " The draft is not counted: its size is unknown."
        return self._verdict() + (uncounted if self.draft_gib is None else "")

    def _verdict(self) -> str:
        weights, memory = f"{self.all_weights_gib:.1f} GiB", f"{self.memory_gib:.1f} GiB"
        if not self.loads:
            return f"It does not load: the weights alone take {weights} of a GPU that has {memory}."
        needs = (
            f"{weights} of weights, {self.state_gib:.1f} GiB of state for {self.context_tokens:,} "
            f"tokens and {self.reserved_gib:.1f} GiB reserved"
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
            alone = replace(demand, state_slots=1)
            plans.append((candidate, plan_gpu(shape, memory_gib, ONE_NODE, alone)))
    return plans


def plan_gpu(shape: Shape, memory_gib: float, layout: Layout, demand: Demand) -> MemoryPlan:
    stages = layout.stages(shape.num_hidden_layers)
    plans = (_plan_stage(shape, memory_gib, layout, demand, layers) for layers in stages)
    return min(plans, key=lambda plan: (plan.loads, plan.headroom_gib))


def _plan_stage(
    shape: Shape, memory_gib: float, layout: Layout, demand: Demand, layers: range
) -> MemoryPlan:
    token_bytes = footprint.cached_values_per_token(shape, layout, layers) * demand.kv_bytes
    state_bytes = footprint.state_values_per_slot(shape, layout, layers) * demand.state_bytes
    convolution_bytes = footprint.convolution_bytes_per_slot(shape, layout, layers)
    residual_bytes = footprint.residual_bytes_per_token(shape, layers)
    return MemoryPlan(
        memory_gib=memory_gib,
        static_fraction=demand.static_fraction,
        context_tokens=demand.context_tokens,
        weights_gib=footprint.weight_bytes(shape, layout, layers) / GIB,
        draft_gib=None if demand.draft_bytes is None else demand.draft_bytes / layout.tp / GIB,
        mla_cache_gib=demand.context_tokens * token_bytes / GIB,
        kda_state_gib=demand.state_slots * state_bytes / GIB,
        convolution_state_gib=demand.state_slots * convolution_bytes / GIB,
        attention_residuals_gib=demand.chunk_tokens * residual_bytes / GIB,
    )


def _gpu_memory_gib(hardware: Hardware) -> float | None:
    return None if hardware.vendor == "cpu" else hardware.memory_gib
