"""Which code a reply gives to which vault. Each vault gets one, so listing many gains nothing."""

import itertools
import re
from collections.abc import Iterator, Sequence

from k3repro.tasks.accuracy.reasoning import without_markers, without_thinking

_CODE = r"\d{5,}|(?<!\d)\d{3}[, -]\d{3}(?!\d)"
_SENTENCE_END = re.compile(r"\n|[.!?] ")
_CUT_CODE = re.compile(r"(?<!\d)\d{1,5}\Z")

Run = tuple[list[str], list[str]]
"""Names, and the codes that follow them."""


def recalled(text: str, vaults: Sequence[str], truncated: bool = False) -> dict[str, str]:
    """From the answer, or from the thinking if no code came after it. "" is several codes."""
    text = _CUT_CODE.sub("", text) if truncated else text
    return _given(without_thinking(text), vaults) or _given(without_markers(text), vaults)


def first_code(text: str) -> str | None:
    found = re.search(_CODE, text)
    return _digits(found[0]) if found else None


def _given(text: str, vaults: Sequence[str]) -> dict[str, str]:
    """A later statement corrects an earlier one. Codes with no name are in the order asked."""
    named: dict[str, str] = {}
    bare: list[str] = []
    for names, codes in _runs(text, vaults):
        if not names:
            bare += codes
        elif len(codes) > len(names):
            named |= dict.fromkeys(names, "")
        else:  # The names may begin with a restating of the question, or with an unknown vault.
            named |= zip(names[-1 if len(codes) == 1 else -len(vaults) :], codes, strict=False)
    if len(bare) > len(vaults):
        bare = list(dict.fromkeys(bare))
    if len(bare) == len(vaults) + 1:  # One is some other number, so each vault is asked for again.
        return named
    if len(bare) > len(vaults):
        return dict.fromkeys(vaults, "") | named
    if len(bare) == len(vaults):
        return dict(zip(vaults, bare, strict=True)) | named
    unnamed = (vault for vault in vaults if vault not in named)
    unused = (code for code in bare if code not in named.values())
    return dict(zip(unnamed, unused, strict=False)) | named


def _runs(text: str, vaults: Sequence[str]) -> Iterator[Run]:
    sentences = [_mentions(sentence, vaults) for sentence in _SENTENCE_END.split(text)]
    words = [word for sentence in sentences for word in sentence]
    if [word.isdigit() for word in words] == [True, False] * (len(words) // 2):
        yield words[1::2], words[::2]  # Each code stands before its vault.
        return
    names: list[str] = []
    codes: list[str] = []
    for sentence in filter(None, sentences):
        own_codes = [word for word in sentence if word.isdigit()]
        if 2 * len(own_codes) == len(sentence):
            yield from [(names, codes)] if codes else []
            yield [word for word in sentence if not word.isdigit()], own_codes
            names, codes = [], []
            continue
        for word in sentence:
            if codes and not word.isdigit():
                yield names, codes
                names, codes = [], []
            (codes if word.isdigit() else names).append(word)
    if codes:
        yield names, codes


def _mentions(sentence: str, vaults: Sequence[str]) -> list[str]:
    names = (f"({vault.replace(' ', '[ _*-]{0,5}')})" for vault in vaults)
    mentions = (
        vaults[found.lastindex - 1] if found.lastindex else _digits(found[0])
        for found in re.finditer("|".join([*names, _CODE]), sentence, re.IGNORECASE)
    )
    return [word for word, _ in itertools.groupby(mentions)]  # To say it twice is to say it once.


def _digits(code: str) -> str:
    return re.sub(r"\D", "", code)
