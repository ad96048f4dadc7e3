"""Supplies the top-k and top-p renormalisation that speculative verification lacks on ROCm."""

from .fix import TopKRenorm

__all__ = ["TopKRenorm"]
