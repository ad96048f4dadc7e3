"""vLLM's own CPU worker, for `--worker-cls`. Importing this supplies what its wheel lacks."""

import torch

# Before any other part of vLLM, since it replaces torch's CUDA calls as it is imported.
from vllm.v1.worker.cpu_worker import CPUWorker

from . import attention, sampling

__all__ = ["CPUWorker"]


def _supply_operations() -> None:
    from vllm import _cpu_ops

    _cpu_ops.cpu_attn_reshape_and_cache = attention.write_to_cache
    _cpu_ops.cpu_attention_with_kv_cache = attention.attend
    # It shares the work out among the compiled kernel's threads.
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: torch.empty(0)
    # It binds memory to NUMA nodes.
    torch.library.define("_C::init_cpu_memory_env", "(int[] nodes) -> ()")
    torch.library.impl("_C::init_cpu_memory_env", "CompositeExplicitAutograd", lambda _: None)


_supply_operations()
sampling.adapt()
