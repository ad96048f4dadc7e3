"""Keeps every name that a release offered working, wherever its code has gone since.

`table.py` says where. A name whose code has changed its shape leads to a wrapper beside this file.
Nothing else in k3repro imports from here, or by an old name.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from k3repro._released.table import MODULES, NAMES

_PREFIX = "k3repro."
_undoing: dict[tuple[str, str], list[Callable[[], None]]] = defaultdict(list)


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def _imported(name: str) -> ModuleType:
    return import_module(_PREFIX + name)


def _look_up(old: str, rest: ModuleType | None, name: str) -> Any:
    """`rest` has whatever the table does not list for the module `old`."""
    listed, others = NAMES.get(old, {}), vars(rest) if rest else {}
    if name in listed:
        module, _, renamed = listed[name].partition(":")
        return getattr(_imported(module), renamed or name)
    if name == "__all__":
        return [*listed, *(other for other in others if not other.startswith("_"))]
    if name in others and not name.startswith("__"):
        return others[name]
    raise AttributeError(f"module '{_PREFIX}{old}' has no attribute '{name}'")


class _Scattered(ModuleType):
    """A module that is gone, and whose names now lie in several."""

    def __getattr__(self, name: str) -> Any:
        old = self.__name__.removeprefix(_PREFIX)
        new = MODULES[old]
        return _look_up(old, _imported(new) if new else None, name)

    def __setattr__(self, name: str, value: object) -> None:
        """A program that sets a constant must reach the code that reads it."""
        old = self.__name__.removeprefix(_PREFIX)
        module, _, renamed = (NAMES.get(old, {}).get(name) or MODULES[old] or "").partition(":")
        if module and not name.startswith("__") and hasattr(self, name):
            put = partial(setattr, _imported(module), renamed or name)
            _undoing[old, name].append(partial(put, getattr(self, name)))
            put(value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        """This is how `mock.patch` undoes a name that it did not find in the module itself."""
        if undoing := _undoing[self.__name__.removeprefix(_PREFIX), name]:
            undoing.pop()()
        else:
            super().__delattr__(name)


class _Moved(SourceFileLoader):
    """A module that has only moved is the very same under both names."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Scattered(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        old = self.name.removeprefix(_PREFIX)
        if (new := MODULES[old]) and old not in NAMES:
            sys.modules[self.name] = _imported(new)

    def get_code(self, fullname: str) -> CodeType:
        """For `python -m`."""
        new = f"{_PREFIX}{MODULES[fullname.removeprefix(_PREFIX)]}"
        code = f"import runpy; runpy.run_module({new!r}, run_name='__main__', alter_sys=True)"
        return compile(code, fullname, "exec")


class _Stayed(SourceFileLoader):
    """A module that is still there, and that some names have left."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_look_up, self.name.removeprefix(_PREFIX), module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        old = name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else None
        if old in MODULES:
            is_package = any(other.startswith(f"{old}.") for other in MODULES)
            return ModuleSpec(name, _Moved(name, ""), is_package=is_package)
        if old in NAMES and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _Stayed(name, spec.origin)
            return spec
        return None
