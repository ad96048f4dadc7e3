"""The CPUs that SGLang pins each of its ranks to."""

from k3repro.core.specs import Settings
from k3repro.engines.sglang.flags import topology

PINS_CPUS = "SGLANG_SET_CPU_AFFINITY"


def pinned_cpus(settings: Settings, nodes: int, cores: int, threads: int) -> list[set[int]]:
    """What SGLang's `set_gpu_proc_affinity` asks for, for each of a node's GPUs.

    It shares out the whole machine by number, and takes no notice of a cpuset.
    """
    tp, pp = (
        size if isinstance(size := settings.flags.get(flag), int) and size > 0 else 1
        for flag in ("tp-size", "pp-size")
    )
    share = cores // max(tp // max(nodes // pp, 1), 1)
    offsets = (0, cores) if threads != cores else (0,)
    return [
        {gpu * share % cores + core + offset for core in range(share) for offset in offsets}
        for gpu in range(topology(settings.flags).gpus // nodes)
    ]
