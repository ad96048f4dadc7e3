"""Changing a module as soon as it is imported, without being the one to import it.

Only SGLang's scheduler runs the model, so its other processes are spared seconds of imports. The
change also lands before any other module can copy a name out of the changed one.
"""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

Change = Callable[[Any], None]


def after_import(name: str, *changes: Change) -> None:
    """Pass the module to each change in turn: now if it is loaded, or else once it is."""
    if name in sys.modules:
        for change in changes:
            change(sys.modules[name])
        return
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.changes.setdefault(name, []).extend(changes)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.changes: dict[str, list[Change]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.changes:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for change in _FINDER.changes[self.name]:
            change(module)


_FINDER = _Finder()
