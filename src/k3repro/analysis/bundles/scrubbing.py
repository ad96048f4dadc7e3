"""Taking secrets, paths, addresses and the names of users and hosts out of text."""

import contextlib
import getpass
import ipaddress
import re
import socket
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from pydantic import JsonValue

from k3repro.core.secrets import REDACTED, follows_secret_flag, is_credential, redact_text

PATH = "[path]"
NAME = "[name]"
HOST = "host.invalid"
MARKS = (PATH, NAME, HOST, REDACTED)

PUBLIC_HOSTS = (
    *("huggingface.co", "github.com", "raw.githubusercontent.com"),
    *("docker.io", "ghcr.io", "nvcr.io", "quay.io"),
)
_NOBODY = ("root", "user", "host", "localhost", "auto", "none", "null", "true", "false", HOST)
# An image's own folders and the server's routes, which are the same for everyone.
_PUBLIC_FOLDERS = ("bin", "dev", "lib", "proc", "sys", "usr", "sgl-workspace", "v1", "opt/rocm")

_WORD = r"[^\s'\"`<>()\[\]{},;]"
_HOST = r"[A-Za-z0-9][\w.-]*\w"
_URL = re.compile(
    rf"(?P<scheme>\b(?!file:|unix:|ipc:)[a-z][a-z0-9]{{1,9}}://)(?:[^\s/]*@)?"
    rf"(?P<host>\[[\da-fA-F:.]+\]|[\w.-]+)(?:{_WORD}|{re.escape(REDACTED)})*"
)
_PATH = re.compile(
    rf"(?:\b(?:file|unix|ipc)://|(?<![\w\]/.~-])~[\w.-]*|(?<![\w\]/.~-]))(?:/(?:(?![/:]){_WORD})+)+"
)
_ADDRESS = re.compile(
    r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)|(?<![\w:])[\da-f]{0,4}(?::[\da-f]{0,4}){2,7}(?!\w)",
    re.IGNORECASE,
)
_DOMAIN = re.compile(
    r"(?<![\w.-])(?:[\w.+-]{1,64}@)?(?:[a-z0-9-]+\.)+"
    r"(?:com|net|org|edu|gov|ai|io|cloud|internal|local|lan|corp|cluster|example)(?![\w(-]|\.\w)",
    re.IGNORECASE,
)
_WORD_OF_A_NAME = re.compile(r"(?<![^\W_]|\[)[^\W_]+")
_NAME_ENDS = re.compile(r"(?![A-Za-z0-9\]])")
_LONGEST_NAME = 253
# Where a name stands that was not this machine's: a run may be exported from another.
_NAMES = re.compile(
    "|".join(
        [
            r"/(?:home|Users)/([\w.-]+)",
            rf"\b(?:https?|tcp|ssh)://(?:[^\s/]*@)?({_HOST})",
            r"(?<![A-Za-z])(?i:host|hostname|addr|nodename|user|logname)"
            rf"""(?:=['"]?|['"][:,] ['"])({_HOST})""",
            r"\b(?:[Nn]odes?|[Rr]ank \d+ on) (?=[\w.-]*\d)([A-Za-z][\w.-]*\w)",
            rf"\bReading what is in \S+ on ({_HOST})",
            r"(?<![\w.-])([A-Za-z][\w.-]*):\d+:\d+ \[\d+\] NCCL",
            r"(?<![\w./-])(?![\w.-]*\.(?:py|c|cc|cpp|cu|h|hpp|yaml|txt):)([A-Za-z][\w.-]+):\d{4,5}\b",
        ]
    )
)


class Scrubber:
    def __init__(
        self,
        evidence: Iterable[str] = (),
        labels: Collection[str] = (),
        known: Collection[str] = (),
    ) -> None:
        """Names are learnt from `evidence`. `labels` stay, even if a host is called the same.

        `known` are credentials, which go wherever they stand.
        """
        self._known = known
        names = {*_own_names()}
        for text in evidence:
            names |= {name for groups in _NAMES.findall(text) for name in groups}
        kept = {word.casefold() for word in (*_NOBODY, *PUBLIC_HOSTS, *labels)}
        names = {name for name in names if name.casefold() not in kept and name[:1].isalpha()}
        names |= {name.partition(".")[0] for name in names}
        self._names = {n.lower() for n in names if 2 < len(n) <= _LONGEST_NAME} - kept
        self._lengths: dict[str, dict[int, None]] = {}
        """Of the names that begin with each word, the longest first."""
        for name in sorted(self._names, key=len, reverse=True):
            if word := _WORD_OF_A_NAME.match(name):
                self._lengths.setdefault(word[0], {})[len(name)] = None

    def text(self, text: str) -> str:
        text = _URL.sub(_url, redact_text(text, self._known))
        text = _PATH.sub(_path, text)
        text = _DOMAIN.sub(_domain, _ADDRESS.sub(_address, text))
        return self._without_names(text)

    def _without_names(self, text: str) -> str:
        """Looked up word by word, so that many names cost no more than few."""
        kept, position = [], 0
        for word in _WORD_OF_A_NAME.finditer(text):
            start = word.start()
            for length in self._lengths.get(word[0].lower(), ()) if start >= position else ():
                end = start + length
                if text[start:end].lower() in self._names and _NAME_ENDS.match(text, end):
                    kept += [text[position:start], NAME]
                    position = end
                    break
        return "".join([*kept, text[position:]])

    def path(self, path: str) -> str:
        """Of a value that is known to be one, and so may hold spaces."""
        return f"{PATH}/{self.text(PurePosixPath(path).name)}"

    def json(self, value: JsonValue) -> JsonValue:
        """Keys stay as they are."""
        if isinstance(value, dict):
            return {
                key: REDACTED
                if isinstance(item, str) and is_credential(key, item)
                else self.json(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [
                REDACTED if follows_secret_flag(before, item) else self.json(item)
                for before, item in zip(["", *value], value, strict=False)
            ]
        return self.text(value) if isinstance(value, str) else value


def _own_names() -> list[str]:
    names = [socket.gethostname()]
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        names.append(getpass.getuser())
    return names


def _url(match: re.Match[str]) -> str:
    if match["host"] in PUBLIC_HOSTS:
        return match[0].partition("?")[0]
    return match["scheme"] + HOST


def _path(match: re.Match[str]) -> str:
    parts = match[0].split("/")
    is_route = len(parts) == 2 and not parts[0]
    if is_route or match[0].startswith(tuple(f"/{folder}/" for folder in _PUBLIC_FOLDERS)):
        return match[0]
    return f"{PATH}/{parts[-1]}"


def _address(match: re.Match[str]) -> str:
    try:
        address = ipaddress.ip_address(match[0])
    except ValueError:
        return match[0]
    return match[0] if address.is_loopback or address.is_unspecified else HOST


def _domain(match: re.Match[str]) -> str:
    return match[0] if match[0] in PUBLIC_HOSTS else HOST
