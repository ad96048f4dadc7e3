"""Random words for the chat API, which takes text and not token ids."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from k3repro.core.errors import BadInput
from k3repro.engines.openai.words import WORDS

# Text that began with a random word would tokenise it differently, for lack of a space before it.
_OPENING = "Say"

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
        return [_OPENING + "".join(generator.choices(WORDS, k=words)) for _ in range(requests)]

    template = count(_OPENING)
    with_every_word = template and count(_OPENING + "".join(WORDS))
    if not template or not with_every_word or with_every_word <= template:
        return ChatPrompts(texts(max(1, input_tokens - 1)), False, None)
    if input_tokens <= template:
        raise BadInput(
            f"this server's shortest chat has {template} tokens, with its template; "
            "raise --input-tokens above that"
        )
    drafts = texts(input_tokens - template)
    if with_every_word - template == len(WORDS):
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
