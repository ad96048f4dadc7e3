"""What the user asked to run: a recipe with its saved locks, or a run to resume."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from k3repro.analysis.budget import require_enough
from k3repro.core.errors import BadInput
from k3repro.core.identity import recipe_parts
from k3repro.core.paths import home_dir
from k3repro.core.records import RunRecord
from k3repro.core.spec_base import duration_s
from k3repro.core.specs import Recipe
from k3repro.environments.catalog import DEFAULT_RECIPE
from k3repro.environments.loader import load_recipe, with_overrides
from k3repro.environments.pins import read_pins, with_pins
from k3repro.tasks.store.run import changed_fingerprint
from k3repro.warehouse.folder import RunFolder, find_run


@dataclass(frozen=True)
class Order:
    recipe: Recipe
    resume: RunFolder | None = None


def read_order(
    recipe: str | None,
    overrides: Sequence[str],
    resume: str | None = None,
    budget: str | None = None,
) -> Order:
    """A resumed run keeps the recipe that it was started with, unless another is named."""
    saved = read_pins(home_dir())
    if budget is not None:
        if not duration_s(budget):
            raise BadInput(f'the budget "{budget[:40]}" is no time; write 5h, 90m or 1h30m')
        overrides = [*overrides, f"budget={json.dumps(budget)}"]
    if resume is None:
        spec = load_recipe(recipe or DEFAULT_RECIPE, overrides)
        require_enough(spec)
        return Order(with_pins(spec, saved))
    folder = find_run(home_dir(), resume)
    stored = resumable_record(folder)
    spec = load_recipe(recipe, overrides) if recipe else with_overrides(stored.recipe, overrides)
    old, new = recipe_parts(stored.recipe, stored.machine), recipe_parts(spec, stored.machine)
    if old != new:
        raise changed_fingerprint(folder.run_id, old, new)
    require_enough(spec, stored)
    return Order(with_pins(spec, saved), folder)


def resumable_record(folder: RunFolder) -> RunRecord:
    record = folder.read()
    if record.shared:
        raise BadInput(
            f"run {folder.run_id} came in a bundle, and is never resumed here. To repeat it, read "
            f"and then run {folder.path / 'recipe.yaml'}"
        )
    if record.finished:
        raise BadInput(
            f"run {folder.run_id} is {record.status}: it finished, and never changes again. "
            "Start a new run to measure again."
        )
    if record.status != "running" and not record.resumable:
        raise BadInput(
            f"run {folder.run_id} lacks only cells of arms that failed a check "
            f"({', '.join(sorted(record.wrong_arms))}), which could never be trusted. "
            "Mend the cause, and start a new run."
        )
    return record
