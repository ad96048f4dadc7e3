"""The several clients that one for each API has replaced."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from k3repro.core.check_records import Transcript
from k3repro.core.errors import ServerError
from k3repro.engines.client import Ask, Completion, TextOrIds
from k3repro.engines.openai.client import FALLBACK_MODEL, ListedModel, OpenAiClient
from k3repro.engines.openai.stream import CHAT, COMPLETIONS, messages
from k3repro.engines.registry import parse_address
from k3repro.engines.sglang.client import SglangClient
from k3repro.engines.sglang.stream import GENERATE
from k3repro.engines.tokenizer import Chat, Encoded, Tokenizer
from k3repro.loadgen import load
from k3repro.loadgen.address import Address
from k3repro.loadgen.dialect import Dialect, Request
from k3repro.tasks.benchmark.standalone_requests import safe_vocab_size

DIALECTS = {"sglang": GENERATE, "completions": COMPLETIONS, "chat": CHAT}


class Client(Protocol):
    def send(self, ask: Ask) -> Transcript: ...

    def forget(self) -> None: ...

    def text(self, token_ids: Sequence[int]) -> str | None: ...


class Completer(ABC):
    @abstractmethod
    def complete(self, prompt: TextOrIds, most_tokens: int, stop: Sequence[str]) -> Completion: ...


Completer.register(SglangClient)
Completer.register(OpenAiClient)


class OpenAiApi(OpenAiClient, SglangClient):
    """It had SGLang's routes too."""

    server_info = SglangClient.server_info


class SglangScorer(SglangClient):
    def __init__(self, api: SglangClient) -> None:
        super().__init__(api.url, api.timeout_s, api.key)
        self._api = api

    def generate(self, body: dict[str, object]) -> dict[str, Any]:
        return self._api.generate(body)

    def forget(self) -> None:
        self._api.flush_cache()

    def text(self, token_ids: Sequence[int]) -> str | None:
        with suppress(ServerError):
            return self._api.detokenise(token_ids)
        return None


class OpenAiScorer(OpenAiClient):
    def __init__(self, api: OpenAiClient) -> None:
        super().__init__(api.url, api.timeout_s, api.key, api.model)
        self.api = api

    def completion(self, body: dict[str, object]) -> dict[str, Any]:
        return self.api.completion(body)

    def text(self, token_ids: Sequence[int]) -> str | None:
        return self.api.text(token_ids)


class ServerTokenizer(SglangClient, Tokenizer):
    def _encode(self, texts: list[str], chats: Sequence[Chat]) -> tuple[Encoded, Encoded]:
        return self.tokenizer._encode(texts, chats)


class Discovery:
    def __init__(self, address: Address, key: str | None, timeout_s: float) -> None:
        self._access = (f"{address}?{address.query}", timeout_s, key)

    def model(self) -> ListedModel:
        return OpenAiClient(*self._access, FALLBACK_MODEL).listed_model()

    def safe_vocab_size(self, model: str) -> int | None:
        return safe_vocab_size(OpenAiClient(*self._access, model))

    def chat_tokens(self, model: str, text: str) -> int | None:
        return OpenAiClient(*self._access, model).tokenizer.chat_length(messages(text))


class Load(load.Load):
    def __init__(
        self,
        url: str,
        requests: Sequence[Request],
        concurrency: int | None,
        stall_timeout_s: float,
        key: str | None = None,
        *,
        deadline_s: float | None = None,
        keep_output: bool = False,
        dialect: Dialect = GENERATE,
    ) -> None:
        super().__init__(
            parse_address(url),
            dialect,
            requests,
            concurrency,
            stall_timeout_s,
            key,
            deadline_s=deadline_s,
            keep_output=keep_output,
        )
