"""A release's public names, one a line. With that release installed, this file prints them."""

import ast
import importlib
import inspect
import sys
from functools import reduce
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import MagicMock, patch

import click

import k3repro

_ABSENT = ("torch", "transformers", "safetensors", "sglang")


class _Anything(MagicMock):
    def __mro_entries__(self, bases):
        """A class that derives from it is still a class."""
        return ()


class _StandIns:
    """Imports the engine's packages, which are not installed beside the orchestrator, as mocks."""

    def find_spec(self, name, *_):
        return ModuleSpec(name, self, is_package=True) if name.startswith(_ABSENT) else None

    def create_module(self, spec):
        return _Anything(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def find(name):
    """By `module:Class.member`. A field of a class counts as one of its parameters."""
    module, _, path = name.partition(":")
    if not module.startswith("k3repro.environments.engine"):
        return reduce(getattr, path.split("."), importlib.import_module(module))
    before = set(sys.modules)
    try:
        with patch.object(sys, "meta_path", [_StandIns(), *sys.meta_path]):
            return reduce(getattr, path.split("."), importlib.import_module(module))
    finally:
        for added in sys.modules.keys() - before:
            if added.startswith((*_ABSENT, "k3repro.environments.engine.")):
                del sys.modules[added]


def parameters(thing):
    """In order. `=` ends an optional one, and `*` stands before those that need their name."""
    if isinstance(thing, click.Command):
        words = ((p, word) for p in thing.params for word in (*p.opts, *p.secondary_opts))
        listed = [word + "=" * (not p.required) for p, word in words]
        return [*(w for w in listed if w[0] != "-"), "*", *(w for w in listed if w[0] == "-")]
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return []
    listed = []
    for one in (one for one in found if not one.name.startswith("_")):
        if one.kind is one.KEYWORD_ONLY and "*" not in listed:
            listed.append("*")
        any_number = one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        listed.append(one.name + "=" * (any_number or one.default is not one.empty))
    return listed


def breaks(old, new):
    """Why a call that fitted the old parameters might not fit the new."""
    optional = {word.rstrip("="): word.endswith("=") for word in new if word != "*"}
    known = {word.rstrip("=") for word in old}
    yield from (
        f"{name} is new and required" for name in optional.keys() - known if not optional[name]
    )
    for index, word in enumerate(old):
        name = word.rstrip("=")
        if word == "*":
            continue
        if name not in optional:
            yield f"{name} is gone"
        elif word.endswith("=") and not optional[name]:
            yield f"{name} is now required"
        elif "*" not in old[:index] and [w.rstrip("=") for w in new].index(name) != index:
            yield f"{name} has moved"
        elif "*" not in old[:index] and "*" in new[:index]:
            yield f"{name} now needs its name"


def _defined(body, in_class=False):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
            if isinstance(node, ast.ClassDef):
                yield from (f"{node.name}.{name}" for name in _defined(node.body, in_class=True))
        elif isinstance(node, ast.Assign):
            names = (part for target in node.targets for part in ast.walk(target))
            yield from (part.id for part in names if isinstance(part, ast.Name))
        elif isinstance(node, ast.AnnAssign) and not in_class:
            yield node.target.id


def _sources(folder, package):
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            yield from _sources(path, f"{package}.{path.name}")
        elif path.suffix == ".py":
            yield f"{package}.{path.stem}".removesuffix(".__init__"), path


if __name__ == "__main__":
    for module, source in _sources(Path(k3repro.__file__).parent, "k3repro"):
        for path in dict.fromkeys(_defined(ast.parse(source.read_text()).body)):
            if not any(part.startswith("_") for part in path.split(".")):
                print(f"{module}:{path}", *parameters(find(f"{module}:{path}")))
