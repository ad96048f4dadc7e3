"""`locks.json` in the user's home: the digest that a tag stood for, and a branch's commit."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from k3repro.core.errors import BadInput
from k3repro.core.files import locked, write_atomically
from k3repro.core.specs import COMMIT_PATTERN, DIGEST_PATTERN, Environment, Model, Recipe, is_commit
from k3repro.environments.loading.tree import read_text

_PIN = {"images": DIGEST_PATTERN, "revisions": COMMIT_PATTERN}

Saved = dict[str, dict[str, str]]


def pins_path(home: Path) -> Path:
    return home / "locks.json"


def read_pins(home: Path) -> Saved:
    path = pins_path(home)
    try:
        written = json.loads(read_text(path)) if path.exists() else {}
        saved = {group: dict(written.get(group, {})) for group in _PIN}
    except (ValueError, TypeError, AttributeError) as error:
        raise BadInput(
            f"{path}: this is not a file of locks ({error}); mend or delete it"
        ) from None
    for group, pattern in _PIN.items():
        for name, pin in saved[group].items():
            if not re.fullmatch(pattern, str(pin)):
                raise BadInput(f"{path}: {name} must be locked to text of the form {pattern}")
    return saved


def save_pins(home: Path, images: Mapping[str, str], revisions: Mapping[str, str]) -> None:
    with locked(home / ".locks.lock", "Waiting for another writer of locks.json"):
        saved = read_pins(home)
        saved["images"] |= images
        saved["revisions"] |= revisions
        write_atomically(pins_path(home), json.dumps(saved, indent=2, sort_keys=True).encode())


def loose_image(recipe: Recipe) -> str | None:
    """The image that the recipe would run and knows only by its tag."""
    environment = recipe.environment
    runs_it = environment.runtime == "container" and recipe.needs_engine
    return environment.image if runs_it and not environment.digest else None


def loose_revision(model: Model) -> str | None:
    """`repo@branch`, for a model that comes from the hub at no fixed commit."""
    fixed = model.path is not None or model.repo is None or is_commit(model.revision)
    return None if fixed else f"{model.repo}@{model.revision}"


def with_pins(recipe: Recipe, saved: Saved) -> Recipe:
    def model(spec: Model) -> Model:
        commit = saved["revisions"].get(loose_revision(spec) or "")
        return spec.model_copy(update={"revision": commit}) if commit else spec

    def environment(spec: Environment) -> Environment:
        digest = saved["images"].get(loose_image(recipe) or "")
        return spec.model_copy(update={"digest": digest}) if digest else spec

    return recipe.model_copy(
        update={
            "model": model(recipe.model),
            "draft": recipe.draft and model(recipe.draft),
            "environment": environment(recipe.environment),
        }
    )
