"""SGLang's memory plan, as the steps ask for it."""

from collections.abc import Sequence

from k3repro.core.specs import Hardware
from k3repro.engines.memory import Concern, MemoryPlan, MemoryPlanner
from k3repro.engines.sglang.memory.concerns import memory_concerns, needed_free_gib, remedy
from k3repro.engines.sglang.memory.plan import compare_hardware, plan_memory


class SglangPlanner(MemoryPlanner):
    def plan(self, arm: str) -> MemoryPlan | None:
        return plan_memory(self.recipe, arm)

    def on_one_node_of(
        self, arm: str, hardware: Sequence[Hardware]
    ) -> list[tuple[Hardware, MemoryPlan]]:
        return compare_hardware(self.recipe, arm, hardware)

    def concerns(self, arm: str) -> list[Concern]:
        return memory_concerns(self.recipe, arm)

    def needed_free_gib(self, arm: str) -> float:
        return needed_free_gib(self.recipe, arm)

    def remedy(self, arm: str) -> str:
        return remedy(self.recipe, arm)
