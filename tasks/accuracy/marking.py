"""Finding the final answer in what a model wrote, in a form that can be compared."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

from k3repro.tasks.accuracy.reasoning import without_markers, without_thinking

MARK = "####"
CURRENCIES = "$€£¥₹"

# A dash after a digit, a letter or a bracket subtracts or joins, and is no sign.
_NUMBER = re.compile(
    rf"(?P<minus>(?<![\w)])-[{CURRENCIES}]?)?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:/(?P<divisor>[1-9]\d*))?"
)
# Markdown writes a heading with the same mark.
_MARKED = re.compile(rf"{MARK}(?!#|\s*\**(?:Step \d|\d+[.)] +[\w*]))\s*(\S.*)")
_STATED = re.compile(
    r"(?:answer (?:is|would be|should be)\b|final answer(?=\** *[:\n])|(?P<label>answer\**:))"
    r"[\s:*$\\\[(]*"
    r"(?=(?P<sentence>.{0,200}?)(?:[.!?] |\n|\Z))",
    re.IGNORECASE,
)
_BOLD = re.compile(r"\*\*([^*\n]*[^*\n:])\*\*(?!:)")
_BOX = re.compile(r"\\(?:boxed|fbox) *\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
_FRACTION = re.compile(
    r"(?:(?<![\d.])(\d{1,9}) ?)?\\[dt]?frac *(?:\{(-?\d{1,30})\}|(\d)) *(?:\{(\d{1,30})\}|(\d))"
)
_STYLED = re.compile(r"\\(?:text|math)(?:bf|rm|it)?\{([^{}]*)\}")
_NO_PLAIN_NUMBER = re.compile(r"\\(?:sqrt|pi|[dt]?frac|times|cdot)(?![a-z])|\d\^(?!\{?\\circ)")
_DIGIT_GAP = re.compile(r"(?<=\d)(?:,\\!|\\[,; ]|[\u2009\u202f])(?=\d{3}(?!\d))")
_SPELLINGS = {"\u2212": "-", "\u2013": "-", "{,}": ",", "\\$": "$"}


def number_in(text: str, truncated: bool = False) -> str | None:
    """The one that the model gives as its answer, or else the last of an answer that it finished.

    Its thinking counts only if it ended there of its own accord.
    """
    for spelling, plain in _SPELLINGS.items():
        text = text.replace(spelling, plain)
    text = _STYLED.sub(r"\1", _FRACTION.sub(_with_slash, _DIGIT_GAP.sub(",", text)))
    said = without_thinking(text)
    text = said if truncated or said.strip() else without_markers(text)
    if not (found := next(_final_numbers(text.strip(), truncated), None)):
        return None
    value = Decimal(("-" if found["minus"] else "") + found["digits"].replace(",", ""))
    return plain_number(value / Decimal(found["divisor"]) if found["divisor"] else value)


def _final_numbers(text: str, truncated: bool) -> Iterator[re.Match[str] | None]:
    """The surest first. None is a final answer that is no number."""
    marked = [(line, found) for line in _MARKED.findall(text) if (found := _result(line))]
    yield from (found for line, found in marked if not any(map(str.isalpha, line)))
    for box in reversed(_BOX.findall(text)):
        if box.strip():
            yield None if _NO_PLAIN_NUMBER.search(box.rpartition("=")[2]) else _result(box)
    # A heading begins with words, and more follows it.
    yield from (
        found
        for line, found in marked
        if not line.lstrip("*")[:1].isalpha() or (text.endswith(line) and not truncated)
    )
    for stated in reversed(list(_STATED.finditer(text))):
        sentence, is_last = stated["sentence"], stated.end("sentence") == len(text)
        heads_working = stated["label"] and len(_NUMBER.findall(sentence)) > 1 and not is_last
        if (found := _result(sentence)) and not heads_working and not (truncated and is_last):
            yield found
    if not truncated:
        last = next((line for line in reversed(text.splitlines()) if _NUMBER.search(line)), "")
        bold = (one[1] for one in _BOLD.finditer(last) if one.end() > last.rfind("="))
        yield from filter(None, map(_result, reversed(list(bold))))
        yield from list(_NUMBER.finditer(last))[-1:]


def _result(phrase: str) -> re.Match[str] | None:
    """Its first number, or what its sum comes to. Working in brackets after it is left out."""
    before = phrase.partition(" (")[0]
    return _NUMBER.search(before.rpartition("=")[2]) or _NUMBER.search(phrase.rpartition("=")[2])


def _with_slash(fraction: re.Match[str]) -> str:
    whole, above, below = fraction[1] or 0, fraction[2] or fraction[3], fraction[4] or fraction[5]
    return f"{int(whole) * int(below) + int(above)}/{below}" if int(below) else fraction[0]


def text_in(text: str) -> str | None:
    """What follows the mark, is boxed or is called the answer, or else the first line."""
    text = _STYLED.sub(r"\1", without_thinking(text)).strip()
    stated = [one["sentence"] for one in _STATED.finditer(text)]
    found = [*_MARKED.findall(text), *_BOX.findall(text)[::-1], *filter(None, stated[::-1])]
    return plain_text(found[0] if found else text.partition("\n")[0]) or None


def plain_number(value: Decimal) -> str:
    text = f"{value:f}" if value else "0"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def plain_text(text: str) -> str:
    """Without letter case, extra spaces, an article, or the quotes and stops around it."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    bare = words.strip(" .,;:!?*`\"'\u2018\u2019\u201c\u201d\u3002") or words
    return re.sub(r"^(?:the|an?) (?=\w\w)", "", bare)
