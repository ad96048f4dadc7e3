"""A tokenizer with the interface of K3's. A token is one or two bytes of a word."""

import re
from pathlib import Path

from .encoding_k3 import OPEN, segments

_SPECIAL = ("<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>")


class TikTokenTokenizer:
    chat_template = None

    def __init__(self, folder):
        Path(folder, "tiktoken.model").read_bytes()

    def encode(self, text, allow_special_tokens=True):
        pieces = re.findall(rb"\w\w|.", text.encode(), re.DOTALL)
        return [int.from_bytes(piece, "big") for piece in pieces]

    def decode(self, ids):
        special = {OPEN + n: name.encode() for n, name in enumerate(_SPECIAL)}
        pieces = (special.get(n) or n.to_bytes(3, "big").lstrip(b"\0") for n in ids)
        return b"".join(pieces).decode(errors="replace")

    def apply_chat_template(self, chat, **options):
        parts = (self.encode(s) if isinstance(s, str) else [s] for s in segments(chat))
        return [token for part in parts for token in part]
