"""Workarounds for the interpreter of Triton 3.7.1, which runs GPU kernels with NumPy."""

import dataclasses
import functools
from typing import Any

from .imports import after_import


def install() -> None:
    after_import(
        "triton.runtime.interpreter",
        accept_integer_masks,
        multiply_bfloat16_by_value,
        patch_language_once_per_launch,
        skip_overflow_checks,
    )
    after_import("triton.runtime.autotuner", skip_autotuning)
    after_import("triton.language.extra.libdevice", supply_libdevice_exp)


def accept_integer_masks(interpreter: Any) -> None:
    """`python_bool & tensor` is an int32 in the interpreter, whose loads and stores refuse it."""
    builder = interpreter.InterpreterBuilder
    load, store = builder.create_masked_load, builder.create_masked_store

    def boolean(mask: Any) -> Any:
        # A block pointer's mask is a bare array, and boolean already.
        if not isinstance(mask, interpreter.TensorHandle) or mask.data.dtype == bool:
            return mask
        return interpreter.TensorHandle(mask.data.astype(bool), interpreter.tl.int1)

    def masked_load(self: Any, pointers: Any, mask: Any, *rest: Any) -> Any:
        return load(self, pointers, boolean(mask), *rest)

    def masked_store(self: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        return store(self, pointers, value, boolean(mask), *rest)

    builder.create_masked_load, builder.create_masked_store = masked_load, masked_store


def multiply_bfloat16_by_value(interpreter: Any) -> None:
    """The interpreter holds bfloat16 as uint16, and its `tl.dot` silently multiplies those bits."""
    builder, tl = interpreter.InterpreterBuilder, interpreter.tl
    dot = builder.create_dot

    def widened(operand: Any) -> Any:
        if operand.dtype.scalar != tl.bfloat16:
            return operand
        # A bfloat16 is the upper half of the float32 with the same value.
        values = (operand.data.astype("uint32") << 16).view("float32")
        return interpreter.TensorHandle(values, tl.float32)

    @functools.wraps(dot)
    def dot_of_values(self: Any, left: Any, right: Any, *rest: Any) -> Any:
        return dot(self, widened(left), widened(right), *rest)

    builder.create_dot = dot_of_values


def patch_language_once_per_launch(interpreter: Any) -> None:
    """For speed: the interpreter rebinds all of `tl` at each call of a helper such as `tl.sum`.

    What it binds depends only on the helper's module, and stays until the launch ends.
    """
    patch, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
    scopes: dict[str, Any] = {}

    def patch_once(function: Any) -> Any:
        if function.__module__ not in scopes:
            scopes[function.__module__] = patch(function)
        return scopes[function.__module__]

    def launch_afresh(self: Any, *args: Any, **kwargs: Any) -> Any:
        scopes.clear()
        try:
            return launch(self, *args, **kwargs)
        finally:
            scopes.clear()

    interpreter._patch_lang = patch_once
    interpreter.GridExecutor.__call__ = launch_afresh


def skip_overflow_checks(interpreter: Any) -> None:
    """For speed: each integer operation is repeated in int64, for an assertion that is off."""
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)


def skip_autotuning(autotuner: Any) -> None:
    """The autotuner times a kernel's configurations on a GPU, unless there is only one."""
    run = autotuner.Autotuner.run

    def run_first(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.configs = self.configs[:1]
        return run(self, *args, **kwargs)

    autotuner.Autotuner.run = run_first


def supply_libdevice_exp(libdevice: Any) -> None:
    """The GPU's maths library returns None in the interpreter. KDA's gate calls its `exp`."""

    def exp(exponent: Any) -> Any:
        import triton.language as tl

        return tl.exp(exponent)

    libdevice.exp = exp
