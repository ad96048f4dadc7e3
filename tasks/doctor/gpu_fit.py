"""Whether a node's GPUs are the ones that a recipe needs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from k3repro.core.errors import InfrastructureError
from k3repro.core.records import GpuRecord
from k3repro.core.specs import Recipe
from k3repro.tasks.doctor.findings import Finding, examine
from k3repro.tasks.doctor.gpus import is_model

# SGLang refuses to start when one rank has less than this share of another's free memory.
_LEAST_FREE_SHARE = 0.9


def gpu_findings(recipe: Recipe, gpus: Sequence[GpuRecord]) -> Iterator[Finding]:
    yield examine("GPU model", lambda: _model(recipe, gpus))
    yield examine("GPU count", lambda: _count(recipe, gpus))
    yield examine("GPU memory", lambda: _free_memory(gpus))
    yield examine("driver", lambda: _driver(recipe, gpus))


def _model(recipe: Recipe, gpus: Sequence[GpuRecord]) -> str:
    found = ", ".join(f"{count} x {name}" for name, count in Counter(g.name for g in gpus).items())
    if not all(is_model(gpu, recipe.hardware) for gpu in gpus):
        raise InfrastructureError(
            f"the recipe is for {recipe.hardware.accelerator}, and this node has {found}; "
            "name what it has with --set hardware=NAME"
        )
    return found


def _count(recipe: Recipe, gpus: Sequence[GpuRecord]) -> str:
    """A run's GPU count is the hardware's, so every GPU that it sees must be one that it uses."""
    for arm in recipe.arms:
        used = recipe.settings(arm).world_size // recipe.nodes
        if used != len(gpus):
            variable = "ROCR" if recipe.hardware.vendor == "amd" else "CUDA"
            remedy = f"hide the others with {variable}_VISIBLE_DEVICES"
            raise InfrastructureError(
                f"arm {arm} uses {used} GPUs a node, and {len(gpus)} are visible; "
                f"{remedy if used < len(gpus) else 'ask for a whole node'}, or change tp-size"
            )
    return f"{len(gpus)}, all used"


def _free_memory(gpus: Sequence[GpuRecord]) -> str:
    known = [
        (index, gpu.free_memory_gib, gpu.memory_gib)
        for index, gpu in enumerate(gpus)
        if gpu.free_memory_gib is not None and gpu.memory_gib
    ]
    busy = [
        f"GPU {index} has {free:.0f} of {total:.0f} GiB free"
        for index, free, total in known
        if free < _LEAST_FREE_SHARE * total
    ]
    if busy:
        raise InfrastructureError(f"{', '.join(busy)}; stop the program that holds the rest")
    return f"at least {min(item[1] for item in known):.0f} GiB free" if known else "not readable"


def _driver(recipe: Recipe, gpus: Sequence[GpuRecord]) -> str:
    driver, lowest = gpus[0].driver, recipe.environment.min_driver
    major = (driver or "").partition(".")[0]
    if lowest and major.isdigit() and int(major) < lowest:
        raise InfrastructureError(
            f"{recipe.environment.name} needs driver {lowest} or later, and this node has "
            f"{driver}; upgrade it, or rent a node that has one"
        )
    return driver or "its version is not readable"
