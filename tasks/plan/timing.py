"""How long a recipe is expected to take, and what that costs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from k3repro.analysis.budget import allot
from k3repro.analysis.forecast import Forecast
from k3repro.core.prices import Price
from k3repro.core.specs import CellKey, Recipe


@dataclass(frozen=True)
class Phase:
    arm: str | None
    what: str
    cells: int
    seconds: float


@dataclass(frozen=True)
class Timing:
    phases: list[Phase]
    hours: float
    left_out: list[CellKey]
    """What the budget has no room for."""
    gpus: int
    price: Price | None
    cost: float | None


def plan_timing(recipe: Recipe, prices: Mapping[str, Price]) -> Timing | None:
    """None if the recipe does not say what speeds it expects."""
    forecast = Forecast(recipe)
    if not forecast.is_informed:
        return None
    allotment = allot(forecast, recipe.budget_s or math.inf)
    phases = []
    for arm in forecast.arms:
        phases += [
            Phase(arm, "load", 0, forecast.load_s),
            Phase(arm, "checks", 0, forecast.checks_s(arm)),
        ]
        for name in recipe.workloads:
            jobs = [job for job in allotment.kept if (job.key.arm, job.key.workload) == (arm, name)]
            phases.append(Phase(arm, name, len(jobs), sum(job.seconds for job in jobs)))
    phases.append(Phase(None, "gates and storing", 0, forecast.closing_s(len(allotment.kept))))
    hours = allotment.total_s / 3600
    gpus, price = gpu_count(recipe), price_of(recipe, prices)
    return Timing(
        phases=[phase for phase in phases if phase.seconds],
        hours=hours,
        left_out=[job.key for job in allotment.left_out],
        gpus=gpus,
        price=price,
        cost=price.per_gpu_hour * gpus * hours if price else None,
    )


def gpu_count(recipe: Recipe) -> int:
    on_gpus = recipe.hardware.vendor != "cpu"
    return max(recipe.settings(arm).world_size for arm in recipe.arms) if on_gpus else 0


def price_of(recipe: Recipe, prices: Mapping[str, Price]) -> Price | None:
    return prices.get(recipe.hardware.accelerator.upper()) if gpu_count(recipe) else None
