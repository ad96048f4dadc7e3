"""Earlier releases stored some credentials. A record loses them as it is read; its file stays."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

from pydantic import BaseModel

from k3repro.core.recipe_secrets import Redact, Taken, credentials_in, shown_setting, shown_words
from k3repro.core.secrets import REDACTED, redact_forms, telling_parts
from k3repro.core.specs import Recipe

# Fields of the record's parts, and keys of its fingerprint's.
_TEXT = ("error", "cause", "reason", "evidence", "traceback", "first_line")
_SETTINGS = ("env", "flags", "variables")

_redacted = lru_cache(maxsize=4096)(redact_forms)  # A home's runs share most of their text.


def stored_credentials(recipe: Recipe) -> list[Taken]:
    return credentials_in(recipe, _redacted)


def values_of(credentials: Iterable[Taken]) -> set[str]:
    """To be found where nothing else gives them away, as in a server's error."""
    values = set()
    for one in credentials:
        for text in one.real if isinstance(one.real, list) else [str(one.real)]:
            if one.shown == REDACTED:
                values |= telling_parts(text)
            else:
                values |= telling_parts(text) - {text, *text.splitlines()}
    return values


def cleared(name: str, value: Any, values: set[str]) -> Any:
    """A field of a record, without credentials."""
    return _cleared(name, value, partial(redact_forms, values=values) if values else _redacted)


def _cleared(name: str, value: Any, redact: Redact) -> Any:
    if isinstance(value, str):
        return redact(value) if name in _TEXT else value
    if isinstance(value, tuple):
        return tuple(_cleared(name, item, redact) for item in value)
    if isinstance(value, BaseModel):
        fields = vars(value)
        after = _cleared("", fields, redact)
        changed = {key: item for key, item in after.items() if item != fields[key]}
        return value.model_copy(update=changed) if changed else value
    if isinstance(value, dict):
        # Settings lose just what the recipe's own do, or the fingerprint would not follow from it.
        if name in _SETTINGS and not any(isinstance(item, dict) for item in value.values()):
            return {key: shown_setting(key, item, _redacted) for key, item in value.items()}
        return {key: _cleared(key, item, redact) for key, item in value.items()}
    return shown_words(value, _redacted) if name == "command" else value
