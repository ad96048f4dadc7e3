"""AITER's MLA prefill kernels in torch, for an engine's interpreter. `install` names it `aiter`.

Signatures and limits are those of AITER 68e42f5f. Where the real kernel would read out of bounds
or abort the process, this one raises `KernelError`.
"""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

import torch

from . import mla, persistent

_UNUSED = {
    "aiter": [
        "flash_attn_varlen_fp8_pertensor_func",
        "get_mla_metadata_info_v1",
        "get_mla_metadata_v1",
        "mha_batch_prefill_func",
        "paged_attention_ragged",
    ],
    "aiter.mla": ["mla_decode_fwd"],
    "aiter.ops": [],
    "aiter.ops.triton": [],
    "aiter.ops.triton.attention": [],
    "aiter.ops.triton.attention.unified_attention": ["unified_attention"],
    "aiter.ops.triton.utils": [],
    "aiter.ops.triton.utils.types": [],
    "aiter.ops.triton.utils._triton": [],
    "aiter.ops.triton.utils._triton.kernel_repr": [],
}


def _unused(*args, **kwargs):
    raise NotImplementedError("no MLA prefill calls this kernel")


def install():
    for name, functions in _UNUSED.items():
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations.append(str(Path(__file__).parent))
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        vars(module).update(dict.fromkeys(functions, _unused))
    sys.modules["aiter.ops.triton.utils._triton.kernel_repr"].make_kernel_repr = lambda *_: None
    sys.modules["aiter.ops.triton.utils.types"].e4m3_dtype = torch.float8_e4m3fn
    sys.modules["aiter.mla"].mla_prefill_fwd = mla.mla_prefill_fwd
    sys.modules["aiter"].flash_attn_varlen_func = mla.flash_attn_varlen_func
    vars(sys.modules["aiter"]).update(
        {name: getattr(persistent, name) for name in persistent.__all__}
    )
