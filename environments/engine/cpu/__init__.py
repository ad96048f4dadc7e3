"""What SGLang needs in order to run on a plain CPU. Only CPU environments load this."""

import functools
import os

from . import interpreter, k3
from .stand_ins import allow_torchvision, stand_in_for_sgl_kernel, stand_in_for_vllm

__all__ = ["allow_torchvision", "prepare"]


@functools.cache
def prepare() -> None:
    """Call before the first import of SGLang, in every process."""
    _refuse_a_gpu()
    allow_torchvision()
    stand_in_for_sgl_kernel()
    if os.environ.get("TRITON_INTERPRET") == "1":
        stand_in_for_vllm()
        interpreter.install()
        k3.install()


def _refuse_a_gpu() -> None:
    """Unless told to use its CPU engine, SGLang takes the code paths of any GPU that torch sees."""
    import torch

    if os.environ.get("SGLANG_USE_CPU_ENGINE") != "1" and torch.cuda.is_available():
        raise RuntimeError(
            "k3repro's CPU support must not load on a GPU, and torch sees one; use a GPU "
            'environment, or hide the GPU with CUDA_VISIBLE_DEVICES: "" in server.env'
        )
