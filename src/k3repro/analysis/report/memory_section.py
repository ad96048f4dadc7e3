"""Whether the model fits, as planned from its config."""

from collections.abc import Iterator, Mapping

from k3repro.analysis.report.blocks import Block, Charts, Detail
from k3repro.analysis.report.charts import Axis, Chart, Mark, Series
from k3repro.analysis.report.subject import Subject
from k3repro.analysis.table import Table
from k3repro.core.errors import BadInput
from k3repro.engines.memory import MemoryPlan
from k3repro.engines.registry import memory_of
from k3repro.environments.loading.loader import load_hardware

_PUBLISHED_GPUS = ("mi355x", "b300", "b200")


def memory_blocks(subject: Subject) -> Iterator[Block]:
    own: dict[str, MemoryPlan] = {}
    one_node: dict[str, MemoryPlan] = {}
    for run in subject.runs:
        recipe = run.served_recipe
        memory = memory_of(recipe)
        try:
            plans = {arm: plan for arm in recipe.arm_order if (plan := memory.plan(arm))}
        except BadInput as error:  # An engine takes flags in forms that the plan does not.
            yield f"{subject.name(run)}: its memory cannot be planned: {error}"
            continue
        own |= {f"{subject.name(run)}, {arm}": plan for arm, plan in plans.items()}
        if not plans:
            yield f"{subject.name(run)}: a plan takes a GPU and a model of Kimi K3's family."
        elif not one_node:
            gpus = [load_hardware(name) for name in _PUBLISHED_GPUS]
            compared = memory.on_one_node_of(recipe.arm_order[-1], gpus)
            one_node = {f"8 x {gpu.accelerator}": plan for gpu, plan in compared}
    if own:
        groups = {"Each arm, as its flags set it up": own, "One request on one node": one_node}
        yield (
            "Planned from the model's config, not measured, for the longest context that the "
            "server allows. A system that is short of that still serves shorter contexts, as "
            "far as its cache has room."
        )
        yield Charts([_chart(title, plans) for title, plans in groups.items()])
        rows = [
            [name, _fits(plan), f"{plan.cache_tokens:,}", plan.explanation]
            for name, plan in (own | one_node).items()
        ]
        columns = ["system", "fits", "tokens in the cache", "because"]
        yield Detail(Table("What fits, and why", columns, rows))


def _fits(plan: MemoryPlan) -> str:
    return "yes" if plan.fits else "no"


def _chart(title: str, plans: Mapping[str, MemoryPlan]) -> Chart:
    parts: dict[str, list[Mark]] = {}
    for name, plan in plans.items():
        label = name if plan.fits else f"{name}: {-plan.headroom_gib:.1f} GiB short"
        sizes = {
            "weights": plan.all_weights_gib,
            "cache and state": plan.state_gib,
            "reserved": plan.reserved_gib + plan.overhead_gib,
            "headroom": max(0.0, plan.headroom_gib),
        }
        for part, gib in sizes.items():
            parts.setdefault(part, []).append(Mark(label, gib))
    series = [
        Series(part, marks, None if part == "headroom" else n)
        for n, (part, marks) in enumerate(parts.items())
    ]
    return Chart(title, Axis("system", "category"), Axis("GiB of one GPU"), series)
