"""The little Markdown that generated blocks need."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_WIDTH = 120


@dataclass(frozen=True)
class Block:
    """What stands between `<!-- generated: NAME -->` and `<!-- end -->`."""

    text: str
    problems: Sequence[str] = ()


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "|" + "".join(f" {cell} |" if cell else " |" for cell in map(_cell, cells))

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def paragraphs(text: str) -> str:
    unwrapped = (" ".join(one.split()) for one in re.split(r"\n\s*\n", text.strip()))
    return "\n\n".join(textwrap.fill(one, _WIDTH, break_on_hyphens=False) for one in unwrapped)


def anchor(heading: str) -> str:
    """As GitHub makes it."""
    words = re.sub(r"\]\([^)]*\)", "", heading.strip().lower())
    return re.sub(r"[^\w\- ]", "", words).replace(" ", "-")


def link(heading: str) -> str:
    """To a heading of the same page."""
    return f"[{heading}](#{anchor(heading)})"


def _number(value: float) -> str:
    if value >= 10**9:
        for base in (10, 2):
            if base ** (power := round(math.log(value, base))) == value:
                return f"{base}^{power}"
    return f"{value:,.0f}" if value == int(value) else f"{value:f}".rstrip("0")


def span(
    low: float | None, high: float | None, low_open: bool = False, high_open: bool = False
) -> str:
    """A range of numbers in words. Empty if it has no end."""
    if low is not None and high is not None and not (low_open or high_open):
        return f"{_number(low)} to {_number(high)}"
    ends = (("above" if low_open else "at least", low), ("below" if high_open else "up to", high))
    return ", ".join(f"{word} {_number(end)}" for word, end in ends if end is not None)
