"""Printing a plan."""

from dataclasses import asdict, astuple

from k3repro.analysis.memory import MemoryPlan
from k3repro.analysis.notes import listing
from k3repro.analysis.summary import Table
from k3repro.cli.output import print_json, print_table, print_text
from k3repro.core.progress import format_duration
from k3repro.tasks.plan.plan import Plan
from k3repro.tasks.plan.timing import Timing


def print_plan(plan: Plan, as_json: bool) -> None:
    if as_json:
        print_json(asdict(plan))
        return
    print_text(f"{plan.recipe}: {plan.description}\n")
    rows = [list(astuple(setting)) for setting in plan.settings]
    print_table(Table("Settings", ["of", "name", "value", "source"], rows))
    memory = {arm.name: arm.memory for arm in plan.arms if arm.memory}
    _print_memory("Memory of one GPU in GiB, as planned from the model's config", memory)
    _print_memory("The same model on one node of eight GPUs", plan.one_node_of)
    for arm in plan.arms:
        for rank, command in enumerate(arm.commands):
            node = f", node {rank}" if len(arm.commands) > 1 else ""
            print_text(f"# Arm {arm.name} ({arm.cells} cells){node}\n{command}\n")
    _print_timing(plan.timing)
    print_text("\n".join(plan.notes))


def _print_timing(timing: Timing | None) -> None:
    if timing is None:
        print_text("There is no estimate of the time: the recipe has no expected.plain speeds.\n")
        return
    rows = [
        [phase.arm or "", phase.what, str(phase.cells or ""), format_duration(phase.seconds)]
        for phase in timing.phases
    ]
    title = "Time, estimated from the speeds that the recipe expects"
    print_table(Table(title, ["arm", "what", "cells", "time"], rows))
    lines = [f"About {format_duration(timing.hours * 3600)} in all, once everything is fetched."]
    if timing.price and timing.cost:
        cost = f"{timing.cost:,.0f} {timing.price.currency}"
        lines.append(f"On {timing.gpus} GPUs that is about {cost}, at {timing.price}.")
    elif timing.gpus:
        lines.append("Give --price for what it costs.")
    if timing.left_out:
        lines.append(f"The budget leaves out: {listing(timing.left_out)}")
    print_text("\n".join(lines) + "\n")


def _print_memory(title: str, plans: dict[str, MemoryPlan]) -> None:
    if not plans:
        return
    terms = {name: dict(plan.rows()) for name, plan in plans.items()}
    labels = dict.fromkeys(label for found in terms.values() for label in found)
    rows = [
        [label, *(f"{found[label]:.2f}" if label in found else "-" for found in terms.values())]
        for label in labels
    ]
    print_table(Table(title, ["", *plans], rows))
    print_text("".join(f"{name}: {plan.explanation}\n" for name, plan in plans.items()))
