"""The real CPU server, with the workarounds that a file names undone for each forward pass.

It runs in the engine's interpreter. SGLang's workers import it again, as their main module.
"""

import contextlib
import functools
import os
import runpy
from pathlib import Path
from unittest import mock

from k3repro_engine import cpu
from k3repro_engine.cpu.imports import after_import


def undone(workaround):
    from sglang.kernels.ops.attention.fla import chunk_intra
    from sglang.srt.layers.moe import fused_moe_native
    from triton import language
    from triton.runtime.interpreter import InterpreterBuilder

    if workaround == "keep_kda_prefill_in_float32":
        return mock.patch.object(chunk_intra, "tl", language)
    owner, name = {
        "scale_routed_experts": (fused_moe_native, "moe_forward_native"),
        "multiply_bfloat16_by_value": (InterpreterBuilder, "create_dot"),
    }[workaround]
    return mock.patch.object(owner, name, getattr(owner, name).__wrapped__)


def obey_the_file(kimi_k3):
    forward = kimi_k3.KimiK3LinearForCausalLM.forward

    @functools.wraps(forward)
    def faulty(*args, **kwargs):
        with contextlib.ExitStack() as faults:
            for workaround in Path(os.environ["UNDONE_WORKAROUNDS_FILE"]).read_text().split():
                faults.enter_context(undone(workaround))
            return forward(*args, **kwargs)

    kimi_k3.KimiK3LinearForCausalLM.forward = faulty


cpu.prepare()
after_import("sglang.srt.models.kimi_k3", obey_the_file)

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
