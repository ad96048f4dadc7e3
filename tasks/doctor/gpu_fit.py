"""Whether a node's GPUs are the ones that a recipe needs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from k3repro.core.errors import InfrastructureError
from k3repro.core.records import GpuRecord
from k3repro.core.specs import Recipe
from k3repro.machines.gpus.discovery import is_model
from k3repro.machines.gpus.nvidia import LEAVE_MIG
from k3repro.tasks.doctor.findings import Finding, examine, problem

# SGLang refuses to start when one rank has less than this share of another's free memory.
_LEAST_FREE_SHARE = 0.9
# Drivers, firmware and hypervisors keep back different amounts of a GPU's memory.
_SIZE_SLACK = 0.03
# The largest part that either vendor can split off is about half of a GPU.
_LARGEST_PART = 0.6
_SPLIT_MODES = {"DPX", "TPX", "QPX", "CPX"}
_JOIN_PARTITIONS = "run `sudo amd-smi set --gpu all --compute-partition SPX`, or ask for whole GPUs"
_JOIN_MEMORY = (
    "run `sudo amd-smi set --gpu all --memory-partition NPS1`, reload the driver with "
    "`sudo modprobe -r amdgpu && sudo modprobe amdgpu`, then "
)


def gpu_findings(recipe: Recipe, gpus: Sequence[GpuRecord]) -> Iterator[Finding]:
    model = examine("GPU model", lambda: _model(recipe, gpus))
    yield model
    whole = examine("GPU partition", lambda: _partition(gpus))
    yield whole
    if model.outcome == whole.outcome == "ok":
        whole = _size(recipe, gpus)
        yield whole
    if whole.outcome == "problem":
        # Counting parts would advise hiding some, and eight parts are not eight GPUs.
        yield Finding(topic="GPU count", outcome="skipped", detail="until the GPUs are whole")
    else:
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


def _partition(gpus: Sequence[GpuRecord]) -> str:
    compute, memory, mig = (
        {gpu.settings[name] for gpu in gpus if name in gpu.settings}
        for name in ("compute_partition", "memory_partition", "mig")
    )
    if "on" in mig:
        raise InfrastructureError(f"MIG mode is on, so CUDA gets only a part of a GPU; {LEAVE_MIG}")
    modes = ", ".join([*sorted(compute), *sorted(memory)])
    if compute & _SPLIT_MODES:
        first = _JOIN_MEMORY if memory - {"NPS1"} else ""
        raise InfrastructureError(
            f"the GPUs are partitioned ({modes}), so each one that is listed is only a part of "
            f"one; {first}{_JOIN_PARTITIONS}"
        )
    return modes or ("MIG is off" if mig else "not readable")


def _size(recipe: Recipe, gpus: Sequence[GpuRecord]) -> Finding:
    """The memory plan is made from the hardware file, and a result bears its name."""
    topic, stated = "GPU size", recipe.hardware.memory_gib
    least = min((gpu.memory_gib for gpu in gpus if gpu.memory_gib), default=None)
    if least is None or stated is None:
        return Finding(topic=topic, outcome="skipped", detail="it is not readable, or not stated")
    if abs(least / stated - 1) <= _SIZE_SLACK:
        return Finding(topic=topic, outcome="ok", detail=f"{least:.0f} GiB")
    cause = f"a GPU has {least:.0f} GiB, and hardware {recipe.hardware.name} has {stated:.0f}"
    variant = (
        f"{cause}; if it is another variant, plan for it with --set hardware.memory_gib={least}"
    )
    if least > stated:
        return Finding(topic=topic, outcome="warning", detail=variant)
    part = f"{cause}, so it is a partition or a virtual share of one; ask for whole GPUs"
    return problem(topic, InfrastructureError(part if least < _LARGEST_PART * stated else variant))


def _count(recipe: Recipe, gpus: Sequence[GpuRecord]) -> str:
    """A run's GPU count is the hardware's, so every GPU that it sees must be one that it uses."""
    for arm in recipe.arms:
        used = recipe.topology(arm).gpus // recipe.nodes
        if used != len(gpus):
            variable = "ROCR" if recipe.hardware.vendor == "amd" else "CUDA"
            remedy = f"hide the others with {variable}_VISIBLE_DEVICES"
            flag = recipe.flag_rules.names.tensor_parallel
            raise InfrastructureError(
                f"arm {arm} uses {used} GPUs a node, and {len(gpus)} are visible; "
                f"{remedy if used < len(gpus) else 'ask for a whole node'}, or change {flag}"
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
