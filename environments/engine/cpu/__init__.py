"""What SGLang needs in order to run on a plain CPU. Only CPU environments load this."""

import functools
import importlib.machinery
import sys
import types
from collections.abc import Callable
from typing import NoReturn


def prepare() -> None:
    """Call before the first import of SGLang, in every process."""
    allow_torchvision()
    _stand_in("sgl_kernel")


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


def _stand_in(package: str) -> None:
    """Provide a compiled package whose every name can be imported, and raises if it is called.

    SGLang's CPU mode imports its AMX kernels whether or not the processor can run them.
    """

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
