"""An engine's known_failures.yaml and fallbacks.yaml, each read when it is first needed."""

import functools
from collections.abc import Callable
from pathlib import Path

from ruamel.yaml import YAML

from k3repro.engines.base import Fallback
from k3repro.machines.known_failures import KnownFailure


def failures_in(folder: Path) -> Callable[[], list[KnownFailure]]:
    path = folder / "known_failures.yaml"
    return functools.cache(lambda: list(map(KnownFailure.model_validate, _entries(path))))


def fallbacks_in(folder: Path) -> Callable[[], list[Fallback]]:
    path = folder / "fallbacks.yaml"
    return functools.cache(lambda: list(map(Fallback.model_validate, _entries(path))))


def _entries(path: Path) -> list[object]:
    return list(YAML(typ="safe").load(path))
