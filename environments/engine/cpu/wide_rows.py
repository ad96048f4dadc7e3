"""For speed: torch's slowest steps over a row as wide as K3's vocabulary, done by NumPy instead.

A tiny model spends nearly all its time in them. A recipe asks for this with K3REPRO_CPU_WIDE_ROWS.
"""

import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

WIDE = 100_000

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def install() -> None:
    keep_freed_memory()
    multiply_in_numpy()
    find_maxima_in_numpy()
    sort_in_numpy()
    draw_noise_in_numpy()


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, which must then zero the next one."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def multiply_in_numpy() -> None:
    matmul, linear = torch.matmul, torch.nn.functional.linear

    def wide_matmul(left: Any, right: Any, **options: Any) -> Any:
        if options or not _is_wide(right) or (left.ndim, left.dtype) != (2, right.dtype):
            return matmul(left, right, **options)
        product = left.new_empty(len(left), right.shape[1])
        np.matmul(left.detach().numpy(), right.detach().numpy(), out=product.numpy())
        return product

    def wide_linear(input: Any, weight: Any, bias: Any = None) -> Any:
        if bias is None and weight.ndim == 2 and _is_wide(weight.T):
            return wide_matmul(input, weight.T)
        return linear(input, weight, bias)

    torch.matmul, torch.nn.functional.linear = wide_matmul, wide_linear


def find_maxima_in_numpy() -> None:
    argmax = torch.argmax

    def wide_argmax(rows: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if _is_wide(rows) and dim in (1, -1):
            return torch.from_numpy(rows.detach().numpy().argmax(axis=1, keepdims=keepdim))
        return argmax(rows, dim, keepdim)

    torch.argmax = torch.Tensor.argmax = wide_argmax


def sort_in_numpy() -> None:
    """torch always works out the order as well, and `top-k-renorm` reads only the values."""
    sort = torch.Tensor.sort

    def wide_sort(rows: Any, *args: Any, **options: Any) -> Any:
        rest = {name: value for name, value in options.items() if name != "descending"}
        if _is_wide(rows) and not args and rest in ({"dim": 1}, {"dim": -1}):
            return _Sorted(rows, options.get("descending", False))
        return sort(rows, *args, **options)

    torch.Tensor.sort = wide_sort


class _Sorted:
    """What `sort` returns, with each half computed when it is first read."""

    def __init__(self, rows: Any, descending: bool) -> None:
        self._rows, self._descending = rows.detach().numpy(), descending

    @functools.cached_property
    def values(self) -> Any:
        return self._in_order(np.sort(self._rows))

    @functools.cached_property
    def indices(self) -> Any:
        return self._in_order(np.argsort(self._rows))

    def __iter__(self) -> Iterator[Any]:
        return iter((self.values, self.indices))

    def _in_order(self, ascending: Any) -> Any:
        tensor = torch.from_numpy(ascending)
        return tensor.flip(1) if self._descending else tensor


def draw_noise_in_numpy() -> None:
    """A draft samples by dividing its probabilities by exponential noise, which must not be 0."""
    exponential = torch.Tensor.exponential_

    def wide_exponential(rows: Any, lambd: float = 1, *, generator: Any = None) -> Any:
        if not _is_wide(rows) or lambd != 1 or generator:
            return exponential(rows, lambd, generator=generator)
        source = np.random.SFC64(int(torch.randint(2**62, ())))
        words = source.random_raw(rows.numel() // 2 + 1).view(np.uint32)[: rows.numel()]
        rows.copy_(torch.from_numpy(words).view_as(rows))
        # A little over 2**32, so that rounding cannot make the quotient 1.
        return rows.add_(0.5).div_(-(2**32 + 1024)).log1p_().neg_()

    torch.Tensor.exponential_ = wide_exponential


def _is_wide(rows: Any) -> bool:
    return bool(rows.ndim == 2 and rows.shape[1] >= WIDE and rows.dtype == torch.float32)
