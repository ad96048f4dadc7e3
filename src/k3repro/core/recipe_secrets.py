"""Taking the credentials out of a recipe, whether it was just loaded or stored long ago."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from k3repro.core.check_specs import is_url
from k3repro.core.secrets import REDACTED, follows_secret_flag, is_credential
from k3repro.core.specs import Recipe, Settings

KeyPath = tuple[str, ...]
Redact = Callable[[str], str]

_FREE_TEXT = (("description",), ("team",), ("environment", "description"))
URL_KEYS = (("corpus", "url"), ("checks", "logits", "reference"), ("server", "endpoint"))


@dataclass(frozen=True, repr=False)
class Taken:
    path: KeyPath
    real: Any
    shown: Any


def layers(recipe: Recipe) -> dict[KeyPath, Settings]:
    """Each place that has flags and variables, the lowest first."""
    found: dict[KeyPath, Settings] = {
        ("environment",): recipe.environment,
        ("server",): recipe.server,
    }
    for name, arm in recipe.arms.items():
        found |= {("arms", name, "fixes", fix): settings for fix, settings in arm.fixes.items()}
        found["arms", name] = arm
    return found


def credentials_in(recipe: Recipe, redact: Redact) -> list[Taken]:
    found = [
        Taken((*path, group, name), value, shown_setting(name, value, redact))
        for path, settings in layers(recipe).items()
        for group, values in (("flags", settings.flags), ("env", settings.env))
        for name, value in values.items()
    ]
    options = recipe.environment.container_options
    found.append(Taken(("environment", "container_options"), options, shown_words(options, redact)))
    for path in (*_FREE_TEXT, *URL_KEYS):
        if (text := value_at(recipe, path)) and (path in _FREE_TEXT or is_url(text)):
            found.append(Taken(path, text, redact(text)))
    return [one for one in found if one.shown != one.real]


def without(recipe: Recipe, credentials: list[Taken]) -> Recipe:
    for one in credentials:
        recipe = _with_value(recipe, one.path, one.shown)
        if one.path == ("corpus", "url") and _names_corpus(recipe, one):
            recipe = _with_value(recipe, ("corpus", "name"), "corpus")
    return recipe


def shown_setting(name: str, value: Any, redact: Redact) -> Any:
    if is_credential(name, value):
        return REDACTED
    if isinstance(value, list):
        return shown_words(value, redact)
    return redact(value) if isinstance(value, str) else value


def shown_words(words: list[Any], redact: Redact) -> list[Any]:
    """Of a command line."""
    return [
        REDACTED if follows_secret_flag(before, word) else shown_setting("", word, redact)
        for before, word in zip(["", *words], words, strict=False)
    ]


def value_at(recipe: Recipe, path: KeyPath) -> Any:
    value: Any = recipe
    for key in path:
        value = value and getattr(value, key)
    return value


def _with_value(holder: Any, path: KeyPath, value: object) -> Any:
    if not path:
        return value
    if isinstance(holder, Mapping):
        return {**holder, path[0]: _with_value(holder[path[0]], path[1:], value)}
    changed = _with_value(getattr(holder, path[0]), path[1:], value)
    return holder.model_copy(update={path[0]: changed})


def _names_corpus(recipe: Recipe, url: Taken) -> bool:
    """A corpus with no name of its own is called after its URL's end, signature and all."""
    stem, name = PurePosixPath(url.real).stem, value_at(recipe, ("corpus", "name"))
    letters_of_stem, letters = (re.sub(r"[^A-Za-z0-9]", "", text) for text in (stem, name))
    return stem not in url.shown and letters_of_stem.startswith(letters)
