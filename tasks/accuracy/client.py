"""Greedy completions from SGLang's own API, or from OpenAI's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from k3repro.core.errors import ServerError
from k3repro.tasks.serve.api import Api

Prompt = str | list[int]

# An answer arrives whole, so the time that a server may be silent is allowed for each such part.
_TOKENS_A_TIMEOUT = 512


@dataclass(frozen=True)
class Completion:
    text: str
    output_tokens: int | None
    truncated: bool


class Completer(ABC):
    @abstractmethod
    def complete(self, prompt: Prompt, most_tokens: int, stop: Sequence[str]) -> Completion:
        """Raises `ServerError` for a request that failed, which is no wrong answer."""


class SglangCompleter(Api, Completer):
    def complete(self, prompt: Prompt, most_tokens: int, stop: Sequence[str]) -> Completion:
        sampling = {"temperature": 0, "max_new_tokens": most_tokens, "stop": [*stop]}
        body = {
            "text" if isinstance(prompt, str) else "input_ids": prompt,
            # Kimi K3 marks the end of its thinking with special tokens.
            "sampling_params": sampling | {"skip_special_tokens": False},
        }
        match self._json("POST", "/generate", body, _timeout_s(self, most_tokens)):
            case {"text": str(text), "meta_info": {"finish_reason": {"type": end}} as meta}:
                return _completion("/generate", text, end, meta)
        raise ServerError("/generate did not answer with a text and why it ended")


@dataclass(frozen=True)
class OpenAiCompleter(Api, Completer):
    model: str = "default"

    def complete(self, prompt: Prompt, most_tokens: int, stop: Sequence[str]) -> Completion:
        body: dict[str, object] = {"model": self.model, "prompt": prompt}
        body |= {"temperature": 0, "max_tokens": most_tokens}
        if stop:
            body["stop"] = [*stop]
        path = "/v1/completions"
        match answer := self._json("POST", path, body, _timeout_s(self, most_tokens)):
            case {"choices": [{"text": str(text), "finish_reason": end}, *_]}:
                return _completion(path, text, end, answer.get("usage"))
        raise ServerError(f"{path} did not answer with a text and why it ended")


def _timeout_s(api: Api, most_tokens: int) -> float:
    return api.timeout_s * max(1, most_tokens / _TOKENS_A_TIMEOUT)


def _completion(path: str, text: str, end: object, usage: Any) -> Completion:
    if end in ("abort", "error", None):
        raise ServerError(f"{path} broke an answer off (its finish reason is {end})")
    tokens = usage.get("completion_tokens") if isinstance(usage, dict) else None
    # JSON can spell half of a surrogate pair, which Parquet cannot store.
    storable = text.encode(errors="replace").decode()
    return Completion(storable, tokens if isinstance(tokens, int) else None, end == "length")
