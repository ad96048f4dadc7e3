"""Random words for the chat API, which takes text and not token ids."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from k3repro.core.errors import BadInput

# Text that began with a random word would tokenise it differently, for lack of a space before it.
_OPENING = "Say"
# Short and common enough to be one token each, after a space, in the usual vocabularies.
_COMMON = """
    time year people way day man thing woman life child world school state family student group
    country problem hand part place case week company system program question work government
    number night point home water room mother area money story fact month lot right study book eye
    job word business issue side kind head house service friend father power hour game line end
    member law car city name team minute idea body back parent face level office door health person
    art war history party result change morning reason girl moment air teacher force foot boy age
    policy music market sense nation plan college interest death effect class control care field
    role rate heart show light voice wife mind price report son view town road arm value action
    model season tax position player record paper space ground form event matter center site project
    star table court oil cost figure street image phone data picture piece land product wall news
    test movie north love support step type film tree source red blue green black white good new
    first last long great little old big high small large next early young few bad same able
"""
_WORDS = tuple(f" {word}" for word in _COMMON.split())

Count = Callable[[str], int | None]
"""The server's length of a chat that holds this text, or None if it cannot tell."""


@dataclass(frozen=True)
class ChatPrompts:
    texts: list[str]
    exact: bool
    template_tokens: int | None
    """What they all have in common, at most."""


def chat_prompts(seed: int, requests: int, input_tokens: int, count: Count) -> ChatPrompts:
    """Without a count, each has a word for a token, and the template comes on top."""
    generator = random.Random(f"chat {seed}")

    def texts(words: int) -> list[str]:
        return [_OPENING + "".join(generator.choices(_WORDS, k=words)) for _ in range(requests)]

    template = count(_OPENING)
    with_every_word = template and count(_OPENING + "".join(_WORDS))
    if not template or not with_every_word or with_every_word <= template:
        return ChatPrompts(texts(max(1, input_tokens - 1)), False, None)
    if input_tokens <= template:
        raise BadInput(
            f"this server's shortest chat has {template} tokens, with its template; "
            "raise --input-tokens above that"
        )
    drafts = texts(input_tokens - template)
    if with_every_word - template == len(_WORDS):
        return ChatPrompts(drafts, True, template)
    fitted = [_cut_to(draft, input_tokens, count) for draft in drafts]
    return ChatPrompts([text for text, _ in fitted], all(exact for _, exact in fitted), template)


def _cut_to(text: str, tokens: int, count: Count) -> tuple[str, bool]:
    """Bisect for a start of `text` that has that many tokens."""
    low, high, end = len(_OPENING), len(text), len(text)
    while low <= high and (found := count(text[:end])) is not None:
        if found == tokens:
            return text[:end], True
        low, high = (end + 1, high) if found < tokens else (low, end - 1)
        end = (low + high) // 2
    return text[:end], False
