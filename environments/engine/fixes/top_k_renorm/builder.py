"""The function in which SGLang builds the target's distribution, found and called by inspection."""

import importlib
import inspect
import traceback
from typing import Any

import torch

from ..base import Refusal
from .batches import TOP_K, TOP_P, Batch

_MODULE = "sglang.srt.speculative.dflash_utils"
# From 0.5.23 it has the second name.
_NAMES = ("build_dflash_verify_target_probs", "build_speculative_verify_target_probs")
_ESSENTIAL = ("next_token_logits", "sampling_info", "draft_token_num")
_KNOWN = (*_ESSENTIAL, "bs", "max_top_k", "uniform_top_k_value")
# In summed absolute error. One token too many or too few at any batch's cut gives over 1e-3.
_TOLERANCE = 5e-4


class MissingFunction(Refusal):
    """The crash that this fix mends."""


class Builder:
    def __init__(self) -> None:
        try:
            module = importlib.import_module(_MODULE)
        except Exception as error:
            raise Refusal(f"{_MODULE} cannot be imported: {_describe(error)}") from error
        name = next((name for name in _NAMES if hasattr(module, name)), None)
        if name is None:
            raise Refusal(f"{_MODULE} has neither {' nor '.join(_NAMES)}")
        self.name = name
        self._function = getattr(module, name)
        plain = inspect.unwrap(self._function)
        if not inspect.isfunction(plain):
            raise Refusal(f"{name} is a {type(plain).__name__}, not a Python function")
        self.globals: dict[str, Any] = plain.__globals__
        self._parameters = self._bind()

    @property
    def absent(self) -> list[str]:
        """The functions that are None or unbound. SGLang may have a fallback for them."""
        return [name for name in (TOP_K, TOP_P) if self.globals.get(name) is None]

    def check(self, batch: Batch, device: str) -> None:
        """Raise `Refusal` unless the batch gets its distribution."""
        offered = batch.arguments(device)
        try:
            found = self._function(**{name: offered[name] for name in self._parameters})
        except Exception as error:
            kind = MissingFunction if self._is_missing_function(error, batch) else Refusal
            raise kind(f'{self.name} raises {_describe(error)} for "{batch.name}"') from error
        expected = batch.expected
        if not isinstance(found, torch.Tensor) or found.shape != expected.shape:
            raise Refusal(f"{self.name} does not return a tensor of shape {list(expected.shape)}")
        distance = min(
            float((found.cpu().double() - allowed).abs().sum(dim=-1).max())
            for allowed in (expected, batch.expected_jointly)
        )
        if not distance <= _TOLERANCE:  # NaN is wrong too.
            raise Refusal(
                f'{self.name} gives a wrong distribution for "{batch.name}": '
                f"it is off by {distance:.2g}, and {_TOLERANCE:g} is allowed"
            )

    def _bind(self) -> list[str]:
        """The day-0 images are built from a branch, which may not take a release's options."""
        signature = inspect.signature(self._function)
        names = [name for name in _KNOWN if name in signature.parameters]
        try:
            signature.bind(**dict.fromkeys([*_ESSENTIAL, *names]))
        except TypeError as error:
            raise Refusal(f"{self.name} has an unknown signature: {error}") from error
        if unnamed := [name for name in _ESSENTIAL if name not in names]:
            raise Refusal(f"{self.name} has an unknown signature: it takes no {unnamed[0]}")
        return names

    def _is_missing_function(self, error: Exception, batch: Batch) -> bool:
        suspects = [name for name in batch.reaches if name in self.absent]
        if isinstance(error, NameError):
            return error.name in suspects
        if str(error) != "'NoneType' object is not callable":
            return False
        # This message names nothing, so ask whether the code that raised it uses a suspect.
        frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
        uses_suspect = any(name in frame.f_code.co_names for name in suspects)
        return uses_suspect and frame.f_globals is self.globals


def _describe(error: Exception) -> str:
    return f"{type(error).__name__} ({error})"
