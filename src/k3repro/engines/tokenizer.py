"""A model's tokenizer, which runs in the engine or in the user's server and never here."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

Chat = Sequence[Mapping[str, str]]
Encoded = list[list[int]]
# A server matches special tokens in any text, so whatever looks like one is encoded in two parts.
_INSIDE_SPECIAL = re.compile(
    r"(?<=<)(?=[|\uff5c][^<>\n]{1,64}>|/?[a-z_]{1,32}>)|(?<=\[)(?=/?[A-Z_]{3,32}\])"
)


class Tokenizer(ABC):
    def encode(self, texts: Sequence[str]) -> Encoded:
        """With no special token added, and none read from the text."""
        return self.encode_both(texts, [])[0]

    def encode_chats(self, chats: Sequence[Chat]) -> Encoded:
        """Lists of `{role, content}`, in the chat template and with its generation prompt."""
        return self.encode_both([], chats)[1]

    def encode_both(self, texts: Sequence[str], chats: Sequence[Chat]) -> tuple[Encoded, Encoded]:
        """In one go, since an engine job takes seconds to start."""
        split = [_INSIDE_SPECIAL.split(text) for text in texts]
        encoded, encoded_chats = self._encode([part for parts in split for part in parts], chats)
        pieces = iter(encoded)
        joined = [list(itertools.chain(*itertools.islice(pieces, len(parts)))) for parts in split]
        return joined, encoded_chats

    def as_prompt(self, token_ids: list[int]) -> str | list[int]:
        """What a server is sent for ids that came from here."""
        return token_ids

    @abstractmethod
    def _encode(self, texts: list[str], chats: Sequence[Chat]) -> tuple[Encoded, Encoded]: ...
