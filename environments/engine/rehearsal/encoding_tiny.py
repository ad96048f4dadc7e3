"""The chat format. It is copied beside the model, where the tokenizer imports it."""

from collections.abc import Iterator, Mapping, Sequence

ROLES = {"bos": "[BOS]", "eos": "[EOS]", "pad": "[PAD]"}
OPEN, BODY, CLOSE = "<|open|>", "<|body|>", "<|close|>"
SPECIAL = (*ROLES.values(), OPEN, BODY, CLOSE, "[MASK]")


def chat_segments(
    messages: Sequence[Mapping[str, str]], add_generation_prompt: bool
) -> Iterator[tuple[str, bool]]:
    """Each piece of text, and whether it is a special token. No message can spell one."""
    for message in messages:
        yield from ((OPEN, True), (message["role"], False), (BODY, True))
        yield from ((message["content"], False), (CLOSE, True))
    if add_generation_prompt:
        yield from ((OPEN, True), ("assistant", False), (BODY, True))
