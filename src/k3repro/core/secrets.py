"""Recognising credentials, so that none reaches a record, a log or the engine.

Anybody may have written the text that these patterns meet. Each begins only where a word does, and
never reads the same stretch twice, so the time is linear.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote

from pydantic import JsonValue

REDACTED = "[redacted]"

# A name is matched as lower-case words joined by "_".
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS_SECRET = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|authorization)(_|$)"
    r"|(api|access|secret|private|auth)_?keys?(_|$)"
    r"|(pg|db|ssh|sql|redis|smtp|user|admin|root|proxy)(pass|pwd)$"
    r"|(auth|access|api|github|gitlab|hf)token$|conn(ection)?_?str(ing)?$|webhook(_url)?$|watermark_keys$"
)
# These also name sizes, caches and a model's own tokens, so they count only as the last word.
_SECRET_IF_LAST = re.compile(
    r"(?:^|(?:^|_)(?P<kind>[a-z]++)_)"
    r"(token|key|key_b|pass|pwd|pw|auth|creds|dsn|pat|jwt|sas|sig|signature|hmac|bearer|cookie)$"
)
_ORDINARY_KINDS = re.compile(
    r"per|first|max|min|num|bos|eos|pad|unk|mask|sep|stop|forward|backward|single|one|two|multi"
    r"|fusion|grad|public"
)
_ORDINARY_NAMES = ("PWD", "MLIR_DUMP_PASS", "UCX_ERROR_SIG")
# In a variable these can also name a service, as in REDIS_CACHE_KEY, unless it is the engine's.
_ORDINARY_IN_CODE = re.compile(
    r"second|next|last|new|cached|start|end|image|video|audio|graph|cache|routing|sort|partition"
    r"|function|kernel|input|output|inter"
)
_LONGEST_NAME = 200
_LONGEST_TOKEN_ID = 6
# A switch, a version, the start of code or of a structure, or what stands in a credential's place.
_NO_CREDENTIAL = re.compile(
    r"|[01]|true|false|yes|no|on|off|none|null|\d+(\.\d+){1,3}|(?-i:\$\{\w+\}|\$[A-Z_]+|YOURS|VALUE)"
    rf"|lambda|[{{\[]|<redacted>|{re.escape(REDACTED)}",
    re.IGNORECASE,
)

_NAMED = re.compile(
    r"""(?<![\w-])(?:(?P<flag>--[\w-]++)(?:=| ++(?!--)|['"], (?=['"](?!--)))"""
    r"""|(?P<name>[\w-]++)(?:\\?['"])?(?:=(?!=)|(?: =|:) ?(?=\\?['"])"""
    r"""|(?P<colon>: | = )|(?P<tight>:)))"""
)
_QUOTED = r"""\\"(?P<a>(?:(?!\\").)*+)|"(?P<b>(?:\\.|[^"\n])*+)|'(?P<c>(?:\\.|[^'\n])*+)"""
_VALUE = re.compile(rf"""{_QUOTED}|(?P<d>\$?\{{[^\s{{}}]*+\}}|(?:[^\s'",)}}]|[,)}}]++(?=\w))*+)""")
_VALUE_AFTER = {
    "?": re.compile(r"""([^\s'"&#<>\\,)]*+)"""),
    ";": re.compile(r"""(\{[^{}\n]*+\}|[^\s'";]*+)"""),
}
_VALUE_AFTER["&"] = _VALUE_AFTER["?"]
_LINE_ENDS = re.compile(r"""[ \r]*+(?:$|[,}'"])""", re.MULTILINE)
_SCHEME = re.compile(r"(?:Bearer|Basic|Token|Api-?Key|Key|Negotiate) ", re.IGNORECASE)

_SHAPES = tuple(
    re.compile(pattern)
    for pattern in (
        # A URL's user. A password that was not escaped may hold any of a URL's own marks.
        r"""://((?:[^\s/?#@'"]*+@(?=[^\s/?#@'"]*+@))*+[^\s/?#@'"]++)@""",
        r"""://([\w.%-]*+:(?!\d++[/?#])(?:(?!://)[^\s@'"])++)@(?!sha256:)""",
        # The same without a scheme, as in MySQL's user:password@tcp(host).
        r"""(?<![^\s/='"])[\w.-]++:([^\s/=@'"]++)@(?!sha256:)\w""",
        r"\b(?:Bearer|BEARER)(?: ++|%20)([\w.~+/=-]++)",
        r"\b(?:bearer|Basic) (?=[a-z]*+[A-Z\d][a-z]*+[A-Z\d])([\w.~+/=-]{8,}+)",
        r"""\b(?:Set-)?Cookie: ([^\n'"]++)""",
        r"(?<![\w-])((?:hf|gh[pousr]|pn[ub]|npm|rpa|gsk)_[A-Za-z0-9]{20,}+"
        r"|(?:sk-|sk_live_|github_pat_|glpat-|nvapi-|dckr_pat_|xox[abeprs]-|pypi-AgE|AIza|ya29\.)"
        r"[\w-]{20,}+|(?:AKIA|ASIA)[A-Z0-9]{16}\b|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)",
        r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]++)",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----((?:\s|\\n)*+[A-Za-z0-9+/=][\w+/=\s\\]*+)",
    )
)

# Replacing a shorter value would mangle ordinary text. One that a recipe passes is surely meant.
_SHORTEST_IN_THE_SHELL = 8
_SHORTEST_PASSED = 6
_passed: set[str] = set()


def is_secret_name(name: str) -> bool:
    """Whether a variable, flag or field of this name holds a secret."""
    return name not in _ORDINARY_NAMES and _is_secret_name(name[-_LONGEST_NAME:])


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = "_".join(_WORDS.findall(name)).lower()
    if _ALWAYS_SECRET.search(words):
        return True
    found = _SECRET_IF_LAST.search(words)
    if not found or _ORDINARY_KINDS.fullmatch(kind := found["kind"] or ""):
        return False
    is_a_variable = name.isupper() and not name.startswith(("SGLANG_", "AITER_"))
    return is_a_variable or not _ORDINARY_IN_CODE.fullmatch(kind)


def _is_always_secret(name: str) -> bool:
    return bool(_ALWAYS_SECRET.search(name[-40:].lower().replace("-", "_")))


def is_credential(name: str, value: object) -> bool:
    """Whether all of this value is one, going by its name."""
    return is_secret_name(name) and not _NO_CREDENTIAL.fullmatch(str(value))


def holds_secret(text: str) -> bool:
    return redact_text(text) != text


def remember(value: str) -> None:
    """From now on, this process redacts the value wherever it stands."""
    for part in telling_parts(value):
        escaped = (json.dumps(part)[1:-1], repr(part)[1:-1], quote(part, "", errors="replace"))
        _passed.update((part, *escaped))


def remembered() -> list[str]:
    return sorted(_passed, key=len, reverse=True)


def telling_parts(value: str) -> set[str]:
    """What a program might print of a credential: itself, a line of it, or a URL's password."""
    inner = [value[start:end] for start, end in _spans(value)]
    parts = {value, *value.splitlines(), *inner, *(part.partition(":")[2] for part in inner)}
    return {part for part in parts if len(part) >= _SHORTEST_PASSED and REDACTED not in part}


def shell_secrets() -> list[str]:
    return [
        value
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST_IN_THE_SHELL and is_credential(name, value)
    ]


def redact_text(text: str, known: Collection[str] = ()) -> str:
    """Remove this process's secrets, the `known` ones, and all that has a credential's form."""
    return redact_forms(text, [*shell_secrets(), *_passed, *known])


def redact_log(text: str) -> str:
    """As `redact_text`. In a server's own lines, `key=` names a tensor and `token=7` an id."""
    return redact_forms(text, [*shell_secrets(), *_passed], in_a_log=True)


def redact_forms(text: str, values: Iterable[str] = (), *, in_a_log: bool = False) -> str:
    """As `redact_text`, with the same result in every process. `values` are removed too."""
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, REDACTED)
    kept, position = [], 0
    for start, end in sorted(_spans(text, in_a_log)):
        if start >= position:
            kept += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join([*kept, text[position:]])


def _spans(text: str, in_a_log: bool = False) -> Iterator[tuple[int, int]]:
    for shape in _SHAPES:
        yield from (found.span(1) for found in shape.finditer(text))
    position = 0
    while named := _NAMED.search(text, position):
        position, name = named.end(), named["flag"] or named["name"]
        before = text[named.start() - 1 : named.start()]
        # ODBC's PWD is a password, and the shell's a folder.
        if not (is_secret_name(name) or (before, name) in ((";", "PWD"), ("?", "code"))):
            continue
        is_a_path = before == "/" or text.startswith(("/", "./", "~"), position)
        if named["tight"] and (is_a_path or not _is_telling(name)):
            continue
        scheme = _SCHEME.match(text, position)
        value = _VALUE_AFTER.get(before, _VALUE).match(text, scheme.end() if scheme else position)
        assert value is not None and value.lastindex
        start, position = value.span(value.lastindex)
        if named["colon"] and not scheme and not _is_a_field(named, position):
            position = named.end()
        elif in_a_log and before not in _VALUE_AFTER and _is_code(name, text[start:position]):
            continue
        elif not _NO_CREDENTIAL.fullmatch(text, start, position):
            yield start, position


def _is_code(name: str, value: str) -> bool:
    is_an_id = name == "token" and value.isdigit() and len(value) <= _LONGEST_TOKEN_ID
    return name == "key" or is_an_id


def _is_a_header(name: str) -> bool:
    return name.lower().startswith("x-") or name.lower().endswith("authorization")


def _is_a_field(named: re.Match[str], value_end: int) -> bool:
    """`name: word` is a header or YAML, unless it begins a sentence or is SGLang's `#token: 9`."""
    name = named["name"]
    return _is_a_header(name) or bool(
        _is_telling(name) and _LINE_ENDS.match(named.string, value_end)
    )


def _is_telling(name: str) -> bool:
    """It is no plain word of a sentence."""
    return _is_a_header(name) or "_" in name or name.isupper() or _is_always_secret(name)


def redact_json(value: JsonValue, known: Collection[str] = ()) -> JsonValue:
    """A copy with secret fields blanked at every depth. `known` values are removed too."""
    if isinstance(value, dict):
        return {
            name: REDACTED if item and is_credential(name, item) else redact_json(item, known)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [
            REDACTED if follows_secret_flag(before, item) else redact_json(item, known)
            for before, item in zip(["", *value], value, strict=False)
        ]
    return redact_text(value, known) if isinstance(value, str) else value


def follows_secret_flag(before: object, word: object) -> bool:
    """Of two neighbours on a command line."""
    is_flag = isinstance(before, str) and before.startswith("--") and "=" not in before
    return is_flag and not str(word).startswith("--") and is_credential(str(before), word)
