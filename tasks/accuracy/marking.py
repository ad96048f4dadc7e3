"""Finding the final answer in what a model wrote, in a form that can be compared."""

import re
import unicodedata
from decimal import Decimal

MARK = "####"
CURRENCIES = "$€£¥₹"

# A dash after a digit, a letter or a bracket subtracts or joins, and is no sign.
_NUMBER = re.compile(
    rf"(?P<minus>(?<![\w)])-[{CURRENCIES}]?)?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:/(?P<divisor>[1-9]\d*))?"
)
# Markdown writes a heading with the same mark.
_MARKED = re.compile(rf"{MARK}(?!#|\s*(?:Step \d|\d+\. +\w))\s*(\S.*)")
_SPELLINGS = {"\u2212": "-", "\u2013": "-", "{,}": ",", "\\$": "$"}


def number_in(text: str, truncated: bool = False) -> str | None:
    """The first after the mark, or else the last of an answer that the model finished."""
    for spelling, plain in _SPELLINGS.items():
        text = text.replace(spelling, plain)
    marked = (number for line in _MARKED.findall(text) for number in _NUMBER.finditer(line))
    unmarked = [] if truncated else list(_NUMBER.finditer(text))
    if not (found := next(marked, unmarked[-1] if unmarked else None)):
        return None
    value = Decimal(("-" if found["minus"] else "") + found["digits"].replace(",", ""))
    return plain_number(value / Decimal(found["divisor"]) if found["divisor"] else value)


def text_in(text: str) -> str | None:
    """What follows the mark, or else the first line."""
    marked = _MARKED.search(text)
    return plain_text(marked[1] if marked else text.strip().partition("\n")[0]) or None


def plain_number(value: Decimal) -> str:
    text = f"{value:f}" if value else "0"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def plain_text(text: str) -> str:
    """Without letter case, extra spaces, an article, or the quotes and stops around it."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    bare = words.strip(" .,;:!?*`\"'\u2018\u2019\u201c\u201d\u3002") or words
    return re.sub(r"^(?:the|an?) (?=\w\w)", "", bare)
