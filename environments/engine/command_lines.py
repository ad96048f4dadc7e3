"""What the jobs that check an engine's flags have in common."""

import argparse
import difflib
import traceback
from collections.abc import Iterator


class ParserRefusal(Exception):
    pass


def by_flag(arguments: list[str]) -> Iterator[list[str]]:
    words: list[str] = []
    for word in arguments:
        if word.startswith("--") and words:
            yield words
            words = []
        words.append(word)
    if words:
        yield words


def flag_hint(flag: str, actions: dict[str, argparse.Action]) -> str:
    current = [
        name
        for name, action in actions.items()
        if not type(action).__name__.startswith("Deprecated")
    ]
    longer = sorted((name for name in current if name.startswith(flag)), key=len)
    close = longer[:3] or difflib.get_close_matches(flag, current, n=1, cutoff=0.75)
    return f"; did you mean {' or '.join(close)}?" if close else ""


def reason_of(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if text and isinstance(error, ParserRefusal | ValueError | AssertionError | RuntimeError):
        return text
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name}: {text or frame.line}"
