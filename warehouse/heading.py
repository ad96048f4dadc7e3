"""Whose a run is and when it started, read from the first lines of its record."""

import contextlib
import math
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic_core import from_json

# A record may take a megabyte, and a home may hold thousands.
_FIRST_BYTES = 1024
_KEYS = {"origin", "shared", "started_at"}


@dataclass(frozen=True)
class Heading:
    origin: str = "measured"
    shared: bool = False
    started_s: float = -math.inf
    """Since the epoch. The default is that of a run whose start is unknown."""


def read_heading(record_path: Path) -> Heading:
    """Nothing is verified. Of a record that cannot be read, only its folder's name speaks."""
    stated = _stated(record_path)
    shared = stated.get("shared") is True
    started_s = _seconds(stated.get("started_at"))
    if not shared:  # An id that was made here begins with the start, too.
        started_s = max(started_s, _seconds(record_path.parent.name[:15].replace("-", "T") + "Z"))
    elif started_s > time.time():
        started_s = -math.inf  # Or a stranger's wrong clock would make it the newest for years.
    return Heading(str(stated.get("origin", "measured")), shared, started_s)


def _stated(path: Path) -> dict[str, object]:
    found: dict[str, object] = {}
    with contextlib.suppress(OSError, ValueError, TypeError), path.open("rb") as file:
        first = file.read(_FIRST_BYTES)
        with contextlib.suppress(ValueError):  # It may end within a character.
            found = {**from_json(first, allow_partial=True)}
        if not found.keys() >= _KEYS:
            found = {**from_json(first + file.read())}
    return found


def _seconds(text: object) -> float:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if (moment := datetime.fromisoformat(str(text))).tzinfo:
            return moment.timestamp()
    return -math.inf
