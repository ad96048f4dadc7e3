"""A recipe's tokenizer: a job in its engine, or else its endpoint."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from k3repro.core.errors import BadInput
from k3repro.core.files import file_sha256, json_sha256, write_atomically
from k3repro.core.paths import cache_dir
from k3repro.core.specs import Recipe
from k3repro.engines.openai.spelling import Spelling
from k3repro.engines.tokenizer import Chat, Encoded, Tokenizer
from k3repro.environments.loading.catalog import ROOT
from k3repro.runtimes.engine import Engine
from k3repro.tasks.serve.endpoint import any_server, endpoint_api
from k3repro.weights import model_files, shards
from k3repro.weights.model_view import folders_to_read, view_of

_JOB = "tokenise"
_TOKENIZER_SUFFIXES = (".json", ".jinja", ".model", ".tiktoken", ".txt", ".py")


def tokenizer_for(recipe: Recipe, engine: Engine | None) -> Tokenizer:
    """It needs the model's small files, and no weights."""
    if not recipe.has_token_ids_of_text:
        return Spelling(any_server(recipe))
    if engine is None:
        return endpoint_api(recipe).tokenizer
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
