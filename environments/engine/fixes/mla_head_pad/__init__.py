"""MLA prefill on AITER's BF16 assembly kernel, for head counts that it refuses."""

from .fix import MlaHeadPad

__all__ = ["MlaHeadPad"]
