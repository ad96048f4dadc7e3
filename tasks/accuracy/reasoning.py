"""Telling a model's answer from the thinking that came before it."""

import re

# Kimi K3's channels, and the tags that most other models use.
_THINKING = re.compile(r"<\|(open|close)\|>think<\|sep\|>|<(/?)think(?:ing)?>|◁(/?)think▷")
_OTHER_MARKERS = re.compile(r"<\|(?:open|close)\|>\w*(?:<\|sep\|>)?|<\|\w+\|>")


def without_markers(text: str) -> str:
    return _OTHER_MARKERS.sub("\n", _THINKING.sub("\n", text))


def without_thinking(text: str) -> str:
    """A prompt can open the thinking, and a token limit can leave it unclosed."""
    said: list[str] = []
    start, is_thinking = 0, False
    for marker in _THINKING.finditer(text):
        opens = not {"close", "/"} & set(marker.groups())
        if opens and not is_thinking:
            said.append(text[start : marker.start()])
        start, is_thinking = marker.end(), opens
    return without_markers("\n".join([*said, "" if is_thinking else text[start:]]))
