"""The model's tokenizer, which runs in the engine or in the user's server and never here."""

import itertools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from k3repro.core.errors import BadInput, ServerError
from k3repro.core.files import file_sha256, json_sha256, write_atomically
from k3repro.core.paths import cache_dir
from k3repro.core.specs import Recipe
from k3repro.environments.loading.catalog import ROOT
from k3repro.runtimes.engine import Engine
from k3repro.tasks.serve.api import Api
from k3repro.tasks.serve.endpoint import endpoint_api
from k3repro.weights import model_files, shards
from k3repro.weights.model_view import folders_to_read, view_of

Chat = Sequence[Mapping[str, str]]
Encoded = list[list[int]]

_JOB = "tokenise"
_TEXTS_A_REQUEST = 256
_TOKENIZER_SUFFIXES = (".json", ".jinja", ".model", ".tiktoken", ".txt", ".py")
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

    @abstractmethod
    def _encode(self, texts: list[str], chats: Sequence[Chat]) -> tuple[Encoded, Encoded]: ...


def tokenizer_for(recipe: Recipe, engine: Engine | None) -> Tokenizer:
    """It needs the model's small files, and no weights."""
    if engine is None:
        return ServerTokenizer(**vars(endpoint_api(recipe)))
    return EngineTokenizer(
        engine, model_files.fetch_metadata(recipe.model), recipe.trusts_remote_code
    )


@dataclass(frozen=True)
class EngineTokenizer(Tokenizer):
    engine: Engine
    folder: Path
    trust_remote_code: bool

    def _encode(self, texts: list[str], chats: Sequence[Chat]) -> tuple[Encoded, Encoded]:
        request: dict[str, Any] = {
            "texts": texts,
            "chats": chats,
            "trust_remote_code": self.trust_remote_code,
        }
        cached = cache_dir() / "tokens" / f"{json_sha256([request, self._file_hashes()])}.json"
        try:
            answer = json.loads(cached.read_bytes())
        except (OSError, ValueError):
            reads, view = folders_to_read(self.folder), view_of(self.folder)
            title = "Tokenising text with the model's tokenizer"
            answer = self.engine.call(_JOB, title, reads=reads, folder=str(view), **request)
            if "problem" in answer:
                raise BadInput(f"{self.folder}: {answer['problem']}") from None
            write_atomically(cached, json.dumps(answer).encode())
        return answer["texts"], answer["chats"]

    def _file_hashes(self) -> dict[str, str]:
        """Of all that a vocabulary or a template can be kept in, and of the job."""
        files = [
            path for path in shards.list_files(self.folder) if path.suffix in _TOKENIZER_SUFFIXES
        ]
        return {path.name: file_sha256(path) for path in [*files, ROOT / "engine" / f"{_JOB}.py"]}


class ServerTokenizer(Api, Tokenizer):
    """Nothing is cached, because nothing says which tokenizer a server has."""

    def _encode(self, texts: list[str], chats: Sequence[Chat]) -> tuple[Encoded, Encoded]:
        encoded_chats = [self._tokens(messages=chat) for chat in chats]
        encoded: Encoded = []
        for start in range(0, len(texts), _TEXTS_A_REQUEST):
            batch = texts[start : start + _TEXTS_A_REQUEST]
            encoded += self._tokens(prompt=batch, add_special_tokens=False)
        return encoded, encoded_chats

    def _tokens(self, **body: object) -> list[Any]:
        try:
            tokens = self._json("POST", "/v1/tokenize", body).get("tokens")
            if not isinstance(tokens, list):
                raise ServerError("/v1/tokenize answered with no tokens")
        except ServerError as error:
            raise ServerError(
                f"the server cannot tokenise text in its chat template ({error}); use an SGLang "
                "whose /v1/tokenize takes `messages`, or give the workloads `prompts: random`"
            ) from None
        return tokens
