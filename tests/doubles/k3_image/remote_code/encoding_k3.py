"""A chat template in Python. The assistant's turn opens with its reasoning."""

OPEN, CLOSE, SEPARATOR, END = range(163_586, 163_590)
THINKING = (OPEN, "think", SEPARATOR)
ANSWERING = (CLOSE, "think", SEPARATOR, OPEN, "response", SEPARATOR)


def segments(chat):
    """Texts, and the ids of special tokens."""
    for turn in chat:
        yield from (OPEN, f'message role="{turn["role"]}"', SEPARATOR)
        if turn["role"] == "assistant":
            yield from (*THINKING, *ANSWERING)
        yield from (turn["content"], CLOSE, "message", SEPARATOR, END)
    yield from (OPEN, 'message role="assistant"', SEPARATOR, *THINKING)
