"""Stand-ins for compiled code that SGLang imports, and that a text model on a CPU never calls."""

import functools
import importlib.machinery
import sys
import types
from collections.abc import Callable
from typing import NoReturn


@functools.cache
def allow_torchvision() -> None:
    """Let PyPI's torchvision be imported beside a CPU build of torch.

    Its compiled operators need the CUDA build. No text model calls them, but its import registers
    fakes for two of them, and fails unless their schemas exist.
    """
    import torch

    if torch.__version__.endswith("+cpu"):
        for operator in ("torchvision::nms", "torchvision::qnms"):
            torch.library.define(operator, "(Tensor boxes, Tensor scores, float limit) -> Tensor")


def stand_in_for_sgl_kernel() -> None:
    """SGLang's CPU mode imports its AMX kernels whether or not the processor can run them."""
    _stand_in("sgl_kernel")


def stand_in_for_vllm() -> None:
    """Outside its CPU mode, SGLang 0.5.23 imports vLLM's rotary kernel on any unknown device."""
    _stand_in("vllm")
    _stand_in("vllm._custom_ops")


def _stand_in(package: str) -> None:
    """Provide a compiled package whose every name can be imported, and raises if it is called."""

    def lookup(name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def unavailable(*args: object, **kwargs: object) -> NoReturn:
            raise NotImplementedError(f"{package}.{name} is a compiled kernel, which a CPU lacks")

        return unavailable

    module = types.ModuleType(package)
    module.__spec__ = importlib.machinery.ModuleSpec(package, None, is_package=True)
    vars(module).update(__path__=[], __getattr__=lookup)
    sys.modules[package] = module
