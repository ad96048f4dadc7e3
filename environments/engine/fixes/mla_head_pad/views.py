"""Showing SGLang one of its own objects with a few attributes changed."""

from typing import Any


class View:
    """Reads through to `original`, which its other users go on seeing as it is."""

    def __init__(self, original: Any, **changed: Any) -> None:
        vars(self).update(changed, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def as_if_prefixed(batch: Any) -> View:
    """Both the layer and the backend take the absorbed form only if some request has a prefix.

    They read this list for that choice alone. The kernel's lengths come from the metadata.
    """
    return View(batch, extend_prefix_lens_cpu=[1] * batch.batch_size)
