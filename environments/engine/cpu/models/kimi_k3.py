"""SGLang's own Kimi K3 classes, under the name that its registry reads."""

from sglang.srt.models.kimi_k3 import EntryClass

__all__ = ["EntryClass"]
