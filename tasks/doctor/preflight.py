"""Everything that can be found wrong in a moment, reported at once."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from k3repro.core.errors import InfrastructureError
from k3repro.core.paths import cache_dir, home_dir
from k3repro.core.progress import format_size
from k3repro.core.records import MachineRecord
from k3repro.core.specs import Recipe
from k3repro.environments.packages import read_lock
from k3repro.tasks.check.reference import reference_for
from k3repro.tasks.doctor.machine import read_machine
from k3repro.tasks.process.machine_lock import holding_machine
from k3repro.tasks.process.ports import why_unavailable
from k3repro.tasks.provision.weights import model_files, read_config
from k3repro.tasks.store.run import RESERVE_BYTES


def preflight(recipe: Recipe) -> MachineRecord:
    """Raises `BadInput` for a file that the recipe names, `InfrastructureError` for the machine."""
    _read_inputs(recipe)
    # Taking the machine also ends a killed run's server, which may still hold the port.
    with holding_machine(f"recipe {recipe.name}"):
        problems = list(_problems(recipe))
    if problems:
        raise InfrastructureError("\n".join(problems))
    return read_machine(recipe.hardware)


def _read_inputs(recipe: Recipe) -> None:
    read_lock(Path(recipe.environment.lock))
    if recipe.model.path:
        read_config(Path(recipe.model.path), recipe.model)
        model_files(Path(recipe.model.path))
    if recipe.checks.logits and recipe.checks.logits.reference_file:
        reference_for(Path(recipe.checks.logits.reference_file), recipe.model)


def _problems(recipe: Recipe) -> Iterator[str]:
    if recipe.hardware.vendor != "cpu":
        yield f"hardware {recipe.hardware.name}: this release runs on CPUs only"
    for variable, folder in (("K3REPRO_HOME", home_dir()), ("K3REPRO_CACHE", cache_dir())):
        if problem := _why_unusable(folder, 2 * RESERVE_BYTES):
            yield f"{folder} {problem}; mend that, or set {variable} to another folder"
    if problem := why_unavailable(recipe.server.host, recipe.server.port or 0):
        yield f"{problem}; stop what holds it, or change server.port or server.host"


def _why_unusable(folder: Path, needed_bytes: int) -> str | None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        return f"cannot be created: {error.strerror}"
    if not os.access(folder, os.W_OK):
        return "is not writable"
    if (free := shutil.disk_usage(folder).free) < needed_bytes:
        return f"is on a full disk: {format_size(free)} free, {format_size(needed_bytes)} needed"
    return None
