"""The tokenizer, which is copied beside the model and loaded from there as remote code.

It is awkward in the ways that K3's is: it is written in Python, imports a second file, has a
method in place of a chat template, and takes `allow_special_tokens`.
"""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from transformers import PreTrainedTokenizer

from .encoding_tiny import SPECIAL, chat_segments

_AROUND_SPECIAL = re.compile(f"({'|'.join(map(re.escape, SPECIAL))})")


class TinyTokenizer(PreTrainedTokenizer):  # type: ignore[misc]
    vocab_files_names: ClassVar = {"vocab_file": "tiktoken.model"}

    def __init__(self, vocab_file: str, **options: Any) -> None:
        lines = Path(vocab_file).read_text().splitlines()
        pieces = [base64.b64decode(line.split()[0]) for line in lines]
        self._ranks = {piece: rank for rank, piece in enumerate(pieces)}
        self._longest = max(map(len, pieces))
        self._pieces = [*pieces, *(token.encode() for token in SPECIAL)]
        # As text, a token has one character for each of its bytes.
        self._ids = {piece.decode("latin-1"): rank for rank, piece in enumerate(self._pieces)}
        super().__init__(**options)

    @property
    def vocab_size(self) -> int:
        return len(self._pieces)

    def get_vocab(self) -> dict[str, int]:
        return dict(self._ids)

    def encode(self, text: str, allow_special_tokens: bool = True, **_options: Any) -> list[int]:
        parts = _AROUND_SPECIAL.split(text) if allow_special_tokens else [text]
        ids: list[int] = []
        for index, part in enumerate(parts):
            ids += [self._ids[part]] if index % 2 else self._longest_matches(part.encode())
        return ids

    def apply_chat_template(
        self,
        conversation: Sequence[Mapping[str, str]],
        tokenize: bool = False,
        add_generation_prompt: bool = True,
        **_options: Any,
    ) -> str | list[int]:
        segments = chat_segments(conversation, add_generation_prompt)
        if not tokenize:
            return "".join(text for text, _ in segments)
        return [token for text, special in segments for token in self.encode(text, special)]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return "".join(tokens).encode("latin-1").decode(errors="replace")

    def _longest_matches(self, data: bytes) -> Iterator[int]:
        start = 0
        while start < len(data):
            piece = data[start : start + self._longest]
            while piece not in self._ranks:
                piece = piece[:-1]
            yield self._ranks[piece]
            start += len(piece)

    def _tokenize(self, text: str) -> list[str]:
        return [self._convert_id_to_token(token) for token in self.encode(text)]

    def _convert_token_to_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def _convert_id_to_token(self, index: int) -> str:
        return self._pieces[index].decode("latin-1")
