"""Values that a recipe uses and does not hold. They stay in this process's memory.

In a recipe, `${NAME}` stands for the shell's variable of the same name, and `[redacted]` for a
credential that the loader took out. Only a process that starts, or a download, gets the real one.
"""

import os
from collections.abc import Mapping

from k3repro.core.secrets import REDACTED, remember

_real_texts: dict[str, str] = {}
_names: set[str] = set()


def by_name(name: str) -> str:
    return f"${{{name}}}"


def is_by_name(name: str, value: object) -> bool:
    return value in (by_name(name), f"${name}")


def is_withheld(name: str, value: str) -> bool:
    return is_by_name(name, value) or REDACTED in value


def withhold(shown: str, real: str) -> None:
    """`shown` says what it is of, as a URL, `--flag=value` and `NAME=value` do."""
    _real_texts[shown] = real


def revealed(shown: str) -> str:
    return _real_texts.get(shown, shown)


def is_lost(shown: str) -> bool:
    """As in a stored run's recipe, unless its file was loaded again."""
    return REDACTED in revealed(shown)


def real_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The values of those that are withheld, less any that cannot be had."""
    found = {}
    for name, shown in env.items():
        if is_withheld(name, shown):
            _names.add(name)
            held = _real_texts.get(f"{name}={shown}", "").partition("=")[2]
            if value := held or os.environ.get(name):
                remember(value)
                found[name] = value
    return found


def was_passed(name: str) -> bool:
    """Whether a recipe of this process withholds the variable."""
    return name in _names
