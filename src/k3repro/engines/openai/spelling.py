"""Prompts of a chosen length for a server whose tokenizer cannot be had.

Text is cut into pieces that are as long as that server's tokens are on average, and each piece
gets a number. Prompts are made of those numbers as they are of token ids, and then spelt out.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

from k3repro.core.errors import BadInput, Refused, ServerError
from k3repro.engines.openai.any_server import BAD_REQUESTS, AnyServer
from k3repro.engines.openai.stream import messages
from k3repro.engines.openai.words import WORDS
from k3repro.engines.tokenizer import Chat, Encoded, Tokenizer

_ROLES = ("user", "assistant")
_FRAMING = len(_ROLES)
"""It stands for one token that the server puts around a message. The ids below it are roles."""
_SAMPLE_CHARACTERS, _SAMPLE_PARTS = 4000, 32
_LEAST_SAMPLE_CHARACTERS = 1000


class Spelling(Tokenizer):
    def __init__(self, server: AnyServer) -> None:
        self._server = server
        self._pieces = [""] * (_FRAMING + 1)
        self._ids: dict[str, int] = {}
        self._characters_a_token = 0.0

    @cached_property
    def framing_tokens(self) -> int:
        """The chat template's and the tag's."""
        return max(len(_ROLES), self._count(WORDS[0]) - 1)

    def require_room(self, input_tokens: int, key: str) -> None:
        if input_tokens <= self.framing_tokens:
            raise BadInput(
                f"this server's shortest prompt has {self.framing_tokens + 1} tokens, with its "
                f"template; raise {key} to that or more"
            )

    def words(self, token_ids: Sequence[int]) -> Chat:
        """For random ids, of which the framing replaces the first. What they share stays shared."""
        start = min(self.framing_tokens, len(token_ids) - 1)
        count = math.ceil((len(token_ids) - start) / self._tokens_a_word)
        chosen = (token_ids[start + int(n * self._tokens_a_word)] for n in range(count))
        return messages("".join(WORDS[token % len(WORDS)] for token in chosen))

    def chat(self, token_ids: Sequence[int]) -> Chat:
        """For ids that came from here."""
        chat, role = [], _ROLES[0]
        for is_role, run in itertools.groupby(token_ids, key=lambda token: token < _FRAMING):
            if is_role:
                role = _ROLES[[*run][-1]]
            elif content := "".join(self._pieces[token] for token in run):
                chat.append({"role": role, "content": content})
        return chat

    def as_prompt(self, token_ids: list[int]) -> str:
        return "\n\n".join(message["content"] for message in self.chat(token_ids))

    def _encode(self, texts: list[str], chats: Sequence[Chat]) -> tuple[Encoded, Encoded]:
        self._characters_a_token = self._characters_a_token or self._measured(" ".join(texts))
        framing = [_FRAMING] * (self.framing_tokens - len(_ROLES))
        turns = ([[_ROLES.index(m["role"]), *self._cut(m["content"])] for m in c] for c in chats)
        encoded_chats = [[*framing, *itertools.chain(*one), len(_ROLES) - 1] for one in turns]
        return [self._cut(text) for text in texts], encoded_chats

    def _cut(self, text: str) -> list[int]:
        count = max(1, round(len(text) / self._characters_a_token))
        edges = [len(text) * index // count for index in range(count + 1)]
        return [self._id(text[a:b]) for a, b in itertools.pairwise(edges) if a < b]

    def _id(self, piece: str) -> int:
        if piece not in self._ids:
            self._ids[piece] = len(self._pieces)
            self._pieces.append(piece)
        return self._ids[piece]

    def _measured(self, text: str, characters: int = _SAMPLE_CHARACTERS) -> float:
        """From parts of the whole, and from shorter ones if the server cannot hold those."""
        characters = min(characters, self._server.able.context_tokens or characters)
        length = max(1, characters // _SAMPLE_PARTS)
        step = max(length, math.ceil(len(text) / _SAMPLE_PARTS))
        sample = "".join(text[start : start + length] for start in range(0, len(text), step))
        try:
            return len(sample) / max(1, self._count(sample) - self.framing_tokens)
        except Refused as error:
            if error.status not in BAD_REQUESTS or characters <= _LEAST_SAMPLE_CHARACTERS:
                raise
        return self._measured(text, characters // 4)

    @cached_property
    def _tokens_a_word(self) -> float:
        return max(1, (self._count("".join(WORDS)) - self.framing_tokens) / len(WORDS))

    def _count(self, text: str) -> int:
        if not (tokens := self._server.count(self._server.tagged(messages(text)))):
            raise ServerError(f"{self._server.address} does not count the tokens of a prompt")
        return tokens
