"""The two ROCm fixes. Each is a package with one subclass of `Fix`."""

import importlib

from .base import Fix

_CLASSES = {
    "top-k-renorm": ("top_k_renorm", "TopKRenorm"),
    "mla-head-pad": ("mla_head_pad", "MlaHeadPad"),
}


def load_fix(name: str) -> Fix:
    """Only the fixes that an arm names are imported."""
    package, class_name = _CLASSES[name]
    fix: Fix = getattr(importlib.import_module(f"{__name__}.{package}"), class_name)()
    return fix
