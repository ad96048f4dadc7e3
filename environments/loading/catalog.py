"""Finding specs by name or path."""

import os
from pathlib import Path
from typing import Literal

from k3repro.core.errors import BadInput, suggestion

Kind = Literal["recipe", "environment", "model", "hardware", "corpus", "fragment", "matrix"]

ROOT = Path(__file__).parents[1]
DEFAULT_RECIPE = "cpu-k3-mini"
DEFAULT_CORPUS = "spec-bench"

_FOLDERS: dict[Kind, str] = {
    "recipe": "recipes",
    "environment": "software",
    "model": "models",
    "hardware": "hardware",
    "corpus": "corpora",
    "fragment": "recipes/extras",
    "matrix": "nightly",
}


def shipped(kind: Kind) -> dict[str, Path]:
    return {path.stem: path for path in sorted((ROOT / _FOLDERS[kind]).glob("*.yaml"))}


def expand_home(path: str) -> Path:
    """Unlike `Path.expanduser`, this leaves an unknown user's name to be reported as not found."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def find(kind: Kind, reference: str, folder: Path, where: str = "") -> Path:
    """A shipped name, in any letter case, or else a path from `folder`."""
    known = shipped(kind)
    if reference.casefold() in known:
        return known[reference.casefold()]
    path = folder / expand_home(reference)
    if path.exists() and not path.is_dir():
        return path
    head = f"{where}: " if where else ""
    if reference.casefold().endswith((".yaml", ".yml")):
        raise BadInput(f"{head}there is no {kind} file {path}")
    hint = suggestion(reference, known)
    if kind == "model" and "/" in reference:
        hint = f"write it as {{name: NAME, {'path' if path.is_dir() else 'repo'}: {reference}}}"
    raise BadInput(f'{head}unknown {kind} "{reference}"; {hint}')
