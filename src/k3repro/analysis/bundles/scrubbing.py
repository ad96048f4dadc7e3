"""Taking secrets, paths, addresses and the names of users and hosts out of text."""

import contextlib
import getpass
import ipaddress
import re
import socket
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from pydantic import JsonValue

from k3repro.core.secrets import REDACTED, is_secret_name, redact_text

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
    rf"(?P<host>\[[\da-fA-F:.]+\]|[\w.-]+){_WORD}*"
)
_PATH = re.compile(
    rf"(?:\b(?:file|unix|ipc)://|(?<![\w\]/.~-])~[\w.-]*|(?<![\w\]/.~-]))(?:/(?:(?![/:]){_WORD})+)+"
)
_ADDRESS = re.compile(
    r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)|(?<![\w:])[\da-f]{0,4}(?::[\da-f]{0,4}){2,7}(?!\w)",
    re.IGNORECASE,
)
_DOMAIN = re.compile(
    r"(?<![\w.-])(?:[\w.+-]+@)?(?:[a-z0-9-]+\.)+"
    r"(?:com|net|org|edu|gov|ai|io|cloud|internal|local|lan|corp|cluster|example)(?![\w(-]|\.\w)",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"\b(?:hf_|ghp_|sk-)[A-Za-z0-9_-]{20,}")
_ASSIGNMENT = re.compile(r"(?<![\w-])(?P<name>[\w-]+)=(?P<value>[^\s'\",]+)")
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
    def __init__(self, evidence: Iterable[str] = (), labels: Collection[str] = ()) -> None:
        """Names are learnt from `evidence`. `labels` stay, even if a host is called the same."""
        names = {*_own_names()}
        for text in evidence:
            names |= {name for groups in _NAMES.findall(text) for name in groups}
        kept = {word.casefold() for word in (*_NOBODY, *PUBLIC_HOSTS, *labels)}
        names = {name for name in names if name.casefold() not in kept and name[:1].isalpha()}
        names |= {name.partition(".")[0] for name in names}
        words = sorted((n for n in names if len(n) > 2 and n.casefold() not in kept), key=len)
        either = "|".join(map(re.escape, reversed(words))) or "(?!)"
        self._names = re.compile(rf"(?<![a-z0-9\[])(?:{either})(?![a-z0-9\]])", re.IGNORECASE)

    def text(self, text: str) -> str:
        text = _URL.sub(_url, _TOKEN.sub(REDACTED, redact_text(text)))
        text = _PATH.sub(_path, _ASSIGNMENT.sub(_assignment, text))
        text = _DOMAIN.sub(_domain, _ADDRESS.sub(_address, text))
        return self._names.sub(NAME, text)

    def path(self, path: str) -> str:
        """Of a value that is known to be one, and so may hold spaces."""
        return f"{PATH}/{self.text(PurePosixPath(path).name)}"

    def json(self, value: JsonValue) -> JsonValue:
        """Keys stay as they are."""
        if isinstance(value, dict):
            return {
                key: REDACTED if is_secret_name(key) and isinstance(item, str) else self.json(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            flags = [str(item) for item in ("", *value)]
            return [
                REDACTED if flag.startswith("--") and is_secret_name(flag) else self.json(item)
                for flag, item in zip(flags, value, strict=False)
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


def _assignment(match: re.Match[str]) -> str:
    return f"{match['name']}={REDACTED}" if is_secret_name(match["name"]) else match[0]


def _address(match: re.Match[str]) -> str:
    try:
        address = ipaddress.ip_address(match[0])
    except ValueError:
        return match[0]
    return match[0] if address.is_loopback or address.is_unspecified else HOST


def _domain(match: re.Match[str]) -> str:
    return match[0] if match[0] in PUBLIC_HOSTS else HOST
