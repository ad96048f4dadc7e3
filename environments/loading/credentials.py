"""What the loader does about a credential in a recipe.

It is refused, unless it has a form that earlier releases let through. Such a recipe still runs: the
loader takes the credential out, and only the server or the download gets it.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from k3repro.core import withheld
from k3repro.core.progress import log
from k3repro.core.recipe_secrets import (
    URL_KEYS,
    KeyPath,
    Taken,
    credentials_in,
    layers,
    shown_setting,
    without,
)
from k3repro.core.secrets import REDACTED, is_credential, redact_forms, remember, shell_secrets
from k3repro.core.specs import Recipe

_NO_SECRETS = "a recipe is stored with its results, so it must hold no secret"
_NEVER_ACCEPTED_NAME = re.compile(
    r"(^|[_-])(secret|password|passwd|credentials?|api[_-]?key|access[_-]key)([_-]|$)"
    r"|(^|[_-])(token|key|key[_-]b)$",
    re.IGNORECASE,
)
_NEVER_ACCEPTED_TEXT = re.compile(r"://[^/\s@]++@|\bBearer ")
_FIELD = re.compile(r'"([\w-]++)": ?"')
_OTHER_VARIABLE = re.compile(r"\$\{\w+\}|\$[A-Z_]+")
_OPTIONS = ("environment", "container_options")
_REMEDIES: dict[KeyPath, str] = {
    ("checks", "logits", "reference"): "download the file, and give its path",
    ("corpus", "url"): "download the file, and give it as corpus.path",
    ("server", "endpoint"): "use K3REPRO_API_KEY",
    _OPTIONS: "export a variable, and pass it in server.env as NAME: ${NAME}",
}


def credential_problems(recipe: Recipe) -> Iterator[tuple[str, KeyPath]]:
    seen: dict[str, str] = {}
    for one in credentials_in(recipe, _redact):
        # Two that look the same once they are redacted could not be told apart again.
        is_unique = all(seen.setdefault(shown, real) == real for shown, real in _texts(one))
        if _is_refused(one) or not is_unique:
            yield f"{_NO_SECRETS}; {_remedy(one.path)}", one.path
    searched = {("tune", "flags", name): values for name, values in recipe.tune.flags.items()}
    changes = recipe.trial.changes if recipe.trial else {}
    searched |= {("trial", "changes", name): [value] for name, value in changes.items()}
    for path_of_flag, values in searched.items():
        if any(shown_setting(path_of_flag[-1], value, _redact) != value for value in values):
            yield f"{_NO_SECRETS}; remove it", path_of_flag
    for path, settings in layers(recipe).items():
        for name, value in settings.env.items():
            is_other = _OTHER_VARIABLE.fullmatch(value) and not withheld.is_by_name(name, value)
            if is_other and is_credential(name, "a value"):
                key = (*path, "env", name)
                yield f"a variable is passed under its own name; {_remedy(key)}", key


def with_credentials_withheld(recipe: Recipe) -> Recipe:
    found = credentials_in(recipe, _redact)
    for one in found:
        for shown, real in _texts(one):
            withheld.withhold(shown, real)
            remember(str(one.real) if one.shown == REDACTED else real)
        _warn(one.path)
    recipe = without(recipe, found)
    for settings in layers(recipe).values():
        withheld.real_variables(settings.env)  # So that they are redacted from the start.
    return recipe


def shown_overrides(overrides: Sequence[str]) -> list[str]:
    """For Prefect, which stores a flow's parameters. The loader of this process reads them back."""
    shown = list(overrides)
    for index, override in enumerate(overrides):
        if override_holds_credential(override):
            shown[index] = f"{_redact(override.partition('=')[0])}={REDACTED} #{index + 1}"
            withheld.withhold(shown[index], override)
    return shown


def override_holds_credential(override: str) -> bool:
    key, _, value = override.partition("=")
    *above, name = (part.strip() for part in key.split("."))
    if above[-1:] in (["env"], ["flags"]) and is_credential(name, value.strip(" '\"")):
        return True
    # In YAML, `{REDIS_PASS: x y}` needs no quotes.
    return any(_redact(text) != text for text in (value, re.sub(r": ++", "=", value)))


def lost_values(recipe: Recipe) -> Iterator[str]:
    """What a launch needs, and this process cannot give it."""
    for path, settings in layers(recipe).items():
        found = withheld.real_variables(settings.env)
        for name, value in settings.env.items():
            if withheld.is_withheld(name, value) and name not in found:
                yield f"{'.'.join(path)}.env passes {name}, which is not set here; export it"
        for name, flag in settings.flags.items():
            if withheld.is_lost(f"--{name}={flag}"):
                yield f"{'.'.join(path)}.flags.{name} was not stored; give it again with --set"
    if any(map(withheld.is_lost, recipe.environment.container_options)):
        yield f"one of {'.'.join(_OPTIONS)} was not stored; give them again with --set"


def _redact(text: str) -> str:
    """Not of what was remembered: a recipe must load the same way a second time."""
    return redact_forms(text, shell_secrets())


def _texts(one: Taken) -> list[tuple[str, str]]:
    """As it is shown and as it is, in the form in which it is used."""
    if one.path == _OPTIONS:
        return [pair for pair in zip(one.shown, one.real, strict=True) if pair[0] != pair[1]]
    if one.path in URL_KEYS:
        return [(one.shown, one.real)]
    if one.path[-2:-1] not in (("flags",), ("env",)):
        return []
    head = f"{'--' if one.path[-2] == 'flags' else ''}{one.path[-1]}="
    return [(f"{head}{one.shown}", f"{head}{one.real}")]


def _is_refused(one: Taken) -> bool:
    if one.path == ("corpus", "url") or not _texts(one):
        return False
    if one.path == _OPTIONS:
        names = [word for _, option in _texts(one) for word in option.split("=")[:-1]]
    elif one.path == ("server", "endpoint") or isinstance(one.real, list):
        return True
    else:
        names = [one.path[-1], *_FIELD.findall(str(one.real))]
    in_text = _NEVER_ACCEPTED_TEXT.search(str(one.real))
    return bool(in_text) or any(map(_NEVER_ACCEPTED_NAME.search, names))


def _remedy(path: KeyPath) -> str:
    if path[-2:-1] == ("env",):
        name = path[-1]
        if name == "HF_TOKEN":
            return "remove it (a Hugging Face token is read from HF_TOKEN in your shell)"
        return f"export {name}, and write {withheld.by_name(name)} as its value"
    return _REMEDIES.get(path, "remove it")


@cache  # A run loads its recipe twice.
def _warn(path: KeyPath) -> None:
    log.warning(
        "Warning: %s holds a credential. It is not stored; to keep it out of the recipe, %s.",
        *(".".join(path), _remedy(path)),
    )
