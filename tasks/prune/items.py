"""One thing that `prune` could remove, and whether it may."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Kind = Literal["engines", "models", "kernels", "images", "runs"]
State = Literal["unused", "recent", "needed", "busy", "foreign"]

LARGEST_UNNAMED_BYTES = 100 * 10**9
"""A model above this takes long to fetch again, so asking for its kind is not enough."""


@dataclass(frozen=True)
class Item:
    kind: Kind
    name: str
    key: str
    """Of its note of use."""
    size_bytes: int | None
    """None if only root may look."""
    used_s: float | None
    """When it was last used or fetched, since the epoch."""
    path: Path | None = None
    tool: str | None = None
    """The container tool that stores it, if it is no folder."""
    locks: tuple[Path, ...] = ()
    """Besides its note: those that its builder, its download or its run holds."""
    state: State = "unused"
    reason: str = "unused"

    @property
    def may_go(self) -> bool:
        return self.state in ("unused", "recent")

    @property
    def goes_with_its_kind(self) -> bool:
        """Otherwise it must be named. Other programs share the store of images."""
        is_large = self.kind == "models" and (self.size_bytes or 0) > LARGEST_UNNAMED_BYTES
        return self.state == "unused" and self.kind not in ("images", "runs") and not is_large
