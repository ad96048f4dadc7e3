"""The shortest command that repeats a run."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from k3repro.analysis.bundles.pinned_recipe import (
    RECIPE,
    is_marked,
    locked_packages,
    pinned_recipe,
    to_supply,
)
from k3repro.analysis.bundles.shareable import scrubber_for, shareable_recipe
from k3repro.core.errors import BadInput
from k3repro.core.records import RunRecord
from k3repro.core.specs import Recipe
from k3repro.environments.loading import catalog
from k3repro.environments.loading.loader import load_recipe
from k3repro.environments.loading.packages import read_lock

_PLAIN_TEXT = re.compile(r"(?!(?i:true|false|null)$)[A-Za-z][\w./-]*")


def repeat_command(run: RunRecord) -> str:
    """By a shipped recipe's name, or else by the bundle's file. Nothing private is in it."""
    overrides = _shipped_overrides(run) if run.recipe.name in catalog.shipped("recipe") else None
    name = RECIPE if overrides is None else run.recipe.name
    if overrides is None:
        overrides = [f"{key}=YOURS" for key in to_supply(run)]
    return shlex.join(["k3repro", "run", name, *(w for one in overrides for w in ("--set", one))])


def _shipped_overrides(run: RunRecord) -> list[str] | None:
    """None unless loading them gives the run's recipe and its packages."""
    wanted, scrubber = pinned_recipe(run), scrubber_for(run)

    def lacking(overrides: Sequence[str]) -> list[str]:
        loaded = shareable_recipe(load_recipe(wanted.name, overrides), scrubber)
        return list(_changes(_plain(loaded), _plain(wanted), ""))

    chosen: list[str] = []
    try:
        rest = lacking([])
        for shortcut in _shortcuts(wanted, rest):
            try:
                after = lacking([*chosen, shortcut])
            except BadInput:
                continue
            if len("".join([shortcut, *after])) < len("".join(rest)):
                chosen, rest = [*chosen, shortcut], after
        # What names the user's own files cannot be tried here.
        tried = [*chosen, *(one for one in rest if not is_marked(one))]
        if rest and not all(map(is_marked, lacking(tried))):
            return None
        if not _same_packages(run, load_recipe(wanted.name, tried)):
            return None
    except BadInput:
        return None
    return [*chosen, *rest]


def _shortcuts(recipe: Recipe, changes: Sequence[str]) -> Iterator[str]:
    changed = {re.split("[.=]", change)[0] for change in changes}
    for key in ("model", "draft", "environment", "hardware"):
        if key in changed and (part := getattr(recipe, key)):
            yield f"{key}={part.name}"
    if "workloads" in changed:
        yield from (f"include={name}" for name in catalog.shipped("fragment"))


def _same_packages(run: RunRecord, recipe: Recipe) -> bool:
    lock, locked = recipe.environment.lock, locked_packages(run)
    return not lock or not locked or read_lock(Path(lock)).items() <= locked.items()


def _plain(recipe: Recipe) -> dict[str, Any]:
    """Without a budget, the expected speeds size nothing but the plan."""
    return recipe.model_dump(mode="json", exclude=None if recipe.budget else {"expected"})


def _changes(old: dict[str, Any], new: dict[str, Any], prefix: str) -> Iterator[str]:
    for key in dict.fromkeys([*new, *old]):
        before, after = old.get(key), new.get(key)
        if key == "sources" or (before == after and type(before) is type(after)):
            continue
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _changes(before, after, f"{prefix}{key}.")
        elif isinstance(after, str) and _PLAIN_TEXT.fullmatch(after):
            yield f"{prefix}{key}={after}"
        else:
            yield f"{prefix}{key}={json.dumps(_given(after), ensure_ascii=False)}"


def _given(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {k: _given(item) for k, item in value.items() if item is not None and k != "sources"}
