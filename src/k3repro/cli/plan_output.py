"""Printing a plan."""

from dataclasses import asdict, astuple

from k3repro.analysis.notes import listing
from k3repro.analysis.table import Table
from k3repro.cli.output import print_json, print_table, print_text
from k3repro.cli.plan_answer import answer_lines
from k3repro.core.progress import format_duration
from k3repro.engines.memory import MemoryPlan
from k3repro.tasks.plan.plan import Plan
from k3repro.tasks.plan.timing import Timing

_DERIVED = ("cache_tokens", "free_gib", "headroom_gib", "loads", "starts", "fits")


def print_plan(plan: Plan, as_json: bool, settings: bool = False) -> None:
    if as_json:
        print_json(_as_json(plan))
        return
    if plan.answer:
        print_text("\n".join(answer_lines(plan, plan.answer)) + "\n")
    if plan.description:
        print_text(f"{plan.description}\n")
    _print_memory(plan)
    _print_other_gpus(plan.one_node_of)
    if plan.timing:
        _print_timing(plan.timing)
    if search := plan.search:
        time = f", about {format_duration(search.hours * 3600)}" if search.hours else ""
        price = plan.answer.price if plan.answer else None
        cost = f" and {search.cost:,.0f} {price.currency}" if search.cost and price else ""
        print_text(
            f"To search the flags of arm {search.arm} first, `k3repro tune` takes some "
            f"{search.launches} launches{time}{cost}.\n"
        )
    for arm in plan.arms:
        for rank, command in enumerate(arm.commands):
            node = f", node {rank}" if len(arm.commands) > 1 else ""
            print_text(f"# Arm {arm.name} ({arm.cells} cells){node}\n{command}\n")
    if plan.additions:
        rows = [[added.name, added.value, added.reason] for added in plan.additions]
        print_table(Table("What k3repro adds to a launch", ["name", "value", "why"], rows))
    if settings:
        rows = [list(astuple(setting)) for setting in plan.settings]
        print_table(Table("Settings", ["of", "name", "value", "source"], rows))
    print_text("\n".join(plan.notes))


def _as_json(plan: Plan) -> dict[str, object]:
    arms = [asdict(arm) | {"memory": arm.memory and _memory_json(arm.memory)} for arm in plan.arms]
    one_node_of = {name: _memory_json(memory) for name, memory in plan.one_node_of.items()}
    return {"answer": None} | asdict(plan) | {"arms": arms, "one_node_of": one_node_of}


def _memory_json(memory: MemoryPlan) -> dict[str, object]:
    return asdict(memory) | {name: getattr(memory, name) for name in _DERIVED}


def _print_memory(plan: Plan) -> None:
    plans = {arm.name: arm.memory for arm in plan.arms if arm.memory}
    if not plans:
        return
    terms = [dict(memory.allocation()) for memory in plans.values()]
    labels = dict.fromkeys(
        label for found in sorted(terms, key=len, reverse=True) for label in found
    )
    rows = [
        [label, *(f"{found[label]:.2f}" if label in found else "-" for found in terms)]
        for label in labels
    ]
    rows.append(["tokens in the cache", *(f"{memory.cache_tokens:,}" for memory in plans.values())])
    print_table(
        Table("Memory of one GPU in GiB, as the engine would share it out", ["", *plans], rows)
    )
    lines = [
        f"{arm}: the draft's weights are not counted, as it has no size_bytes."
        for arm, memory in plans.items()
        if memory.draft_gib is None
    ]
    if answer := plan.answer:
        for arm, remedy in answer.remedies.items():
            texts = "; ".join(concern.text for concern in answer.concerns if concern.arm == arm)
            lines.append(f"{arm}: {texts}. {remedy}")
    if lines:
        print_text("\n".join(lines) + "\n")


def _print_other_gpus(plans: dict[str, MemoryPlan]) -> None:
    if not plans:
        return
    rows = [
        [name, f"{plan.memory_gib:.1f}", f"{plan.cache_tokens:,}", _fit(plan)]
        for name, plan in plans.items()
    ]
    title = "The same model with one request, on one node of eight GPUs"
    print_table(Table(title, ["GPU", "GiB", "tokens in the cache", "fit"], rows))


def _fit(plan: MemoryPlan) -> str:
    if plan.fits:
        return "holds the whole context"
    if plan.starts:
        return "holds part of the context"
    return "no room for a cache" if plan.loads else "the weights are too large"


def _print_timing(timing: Timing) -> None:
    rows = [
        [phase.arm or "", phase.what, str(phase.cells or ""), format_duration(phase.seconds)]
        for phase in timing.phases
    ]
    title = "Time, estimated from the speeds that the recipe expects"
    print_table(Table(title, ["arm", "what", "cells", "time"], rows))
    if timing.price:
        print_text(f"The price is {timing.price}.\n")
    if timing.left_out:
        print_text(f"The budget leaves out: {listing(timing.left_out)}\n")
