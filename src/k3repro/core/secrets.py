"""Recognising secrets, so that none reaches a record, a log or the engine."""

import os
import re

from pydantic import JsonValue

REDACTED = "[redacted]"

# "token" and "key" also name sizes and caches (max_tokens, num_key_value_heads), so they count
# only as a name's last word, and never after "per".
_SECRET_NAME = re.compile(
    r"(^|[_-])(secret|password|passwd|credentials?|api[_-]?key|access[_-]key)([_-]|$)"
    r"|(?<!per)(^|[_-])(token|key|key[_-]b)$",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=\bBearer )[\w.~+/=-]+")
_FLAG = re.compile(r"(?P<head>--(?P<name>[\w-]+)[= ])(?!--)(?P<value>'[^']*'|\S+)")
_FIELD = re.compile(r"""(?P<head>(?P<name>\b[\w-]+)["']?(=|: ?)(["']))(?P<value>.*?)(?=\4)""")
# Replacing a shorter value would mangle ordinary text.
_SHORTEST_SECRET = 8


def is_secret_name(name: str) -> bool:
    """Whether a variable, flag or field of this name holds a secret."""
    return bool(_SECRET_NAME.search(name))


def holds_secret(text: str) -> bool:
    return redact_text(text) != text


def redact_text(text: str) -> str:
    """Remove this process's own secrets, URL credentials, and secret flags and fields."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and is_secret_name(name):
            text = text.replace(value, REDACTED)
    for pattern in (_FLAG, _FIELD):
        text = pattern.sub(_redact_match, text)
    return _CREDENTIAL.sub(REDACTED, text)


def _redact_match(match: re.Match[str]) -> str:
    return match["head"] + REDACTED if is_secret_name(match["name"]) else match[0]


def redact_json(value: JsonValue) -> JsonValue:
    """A copy with secret fields blanked at every depth."""
    if isinstance(value, dict):
        return {
            name: REDACTED
            if is_secret_name(name) and item and not isinstance(item, bool)
            else redact_json(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [redact_json(item) for item in value]
    return redact_text(value) if isinstance(value, str) else value
