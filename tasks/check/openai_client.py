"""Tokens and their logprobs from OpenAI's completions, as vLLM, SGLang and llama.cpp extend them.

A token's text does not identify it, so only a server that states ids can be checked.
"""

import math
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from k3repro.core.check_records import Transcript
from k3repro.core.errors import ServerError
from k3repro.tasks.check.client import Ask, Unsupported, WrongAnswer
from k3repro.tasks.serve.api import Api

_PATH = "/v1/completions"
_REFUSAL = re.compile(r"answered (400|422|501):|answered 500:.*echo")
_VLLM_ID = "token_id:"
_USUAL_CAPS = (20, 10, 5)
# `echo` scores every token of a prompt, and each holds a row of logits on the GPU.
_LONGEST_ECHO_TOKENS = 8192

_Entry = tuple[int, dict[int, float]]
"""A token, and every logprob that was given in its place."""


@dataclass(frozen=True)
class OpenAiApi(Api):
    model: str = "default"

    def completion(self, body: dict[str, object]) -> dict[str, Any]:
        match self._json("POST", _PATH, body | {"model": self.model}):
            case {"choices": [dict(choice), *_]}:
                return choice
        raise ServerError(f"{_PATH} did not answer with a choice")

    def tokens(self, text: str) -> list[int] | None:
        """None if the server cannot say. llama.cpp calls the text `content`."""
        body = {"prompt": text, "content": text, "add_special_tokens": False}
        tokens = self._if_served("/tokenize", body).get("tokens")
        return tokens if tokens and isinstance(tokens, list) else None

    def text(self, token_ids: Sequence[int]) -> str | None:
        answer = self._if_served("/detokenize", {"tokens": list(token_ids)})
        texts = (answer.get(key) for key in ("text", "prompt", "content"))
        return next((text for text in texts if isinstance(text, str)), None)

    def _if_served(self, path: str, body: dict[str, object]) -> dict[str, Any]:
        try:
            return self._json("POST", path, body | {"model": self.model})
        except ServerError:
            return {}


@dataclass
class OpenAiClient:
    api: OpenAiApi
    _salt: str = field(default_factory=secrets.token_hex, init=False)
    _lists_ids: bool = field(default=True, init=False)
    """Until an answer has shown that ids come only with logprobs."""

    def send(self, ask: Ask) -> Transcript:
        new, logprobs = self._scored(ask) if ask.top_k else (self._generated(ask), None)
        if len(new) != ask.new_tokens:
            raise WrongAnswer(f"the server gave {len(new)} tokens, not {ask.new_tokens}")
        return Transcript(
            probe=ask.probe,
            token_ids=[*ask.token_ids, *new],
            prompt_tokens=len(ask.token_ids),
            first=ask.first or len(ask.token_ids),
            logprobs=logprobs,
            sampling=ask.sampling,
        )

    def forget(self) -> None:
        """This API cannot flush a cache, but requests with another salt do not share one."""
        self._salt = secrets.token_hex()

    def text(self, token_ids: Sequence[int]) -> str | None:
        return self.api.text(token_ids)

    def most_logprobs(self, prompt: list[int], wanted: int) -> int | None:
        """Servers refuse a list that is too long, or cut it without a word."""
        for top_k in (wanted, *(cap for cap in _USUAL_CAPS if cap < wanted)):
            try:
                self.send(Ask("", prompt, 1, top_k=top_k))
            except (Unsupported, WrongAnswer):
                continue
            return top_k
        return None

    def _generated(self, ask: Ask) -> list[int]:
        if self._lists_ids:
            if isinstance(ids := self._choice(ask, 0).get("token_ids"), list):
                return ids
            self._lists_ids = False
        return [token for token, _ in _entries(self._choice(ask, 1), 0)]

    def _scored(self, ask: Ask) -> tuple[list[int], list[dict[int, float]]]:
        prompt_tokens = len(ask.token_ids)
        if ask.first and prompt_tokens > _LONGEST_ECHO_TOKENS:
            raise Unsupported(f"{_PATH} cannot score only the end of a long prompt")
        choice = self._choice(ask, ask.top_k)
        entries = _entries(choice, ask.first or 0)
        forced = prompt_tokens - (ask.first or prompt_tokens)
        if ask.first and len(entries) < forced + max(1, ask.new_tokens):
            raise Unsupported(f"{_PATH} does not score a prompt")
        if [token for token, _ in entries[:forced]] != ask.token_ids[prompt_tokens - forced :]:
            raise WrongAnswer("the server scored other tokens than it was sent")
        entries = entries if ask.new_tokens else entries[:forced]
        if any(len(listed) < ask.top_k for _, listed in entries):
            raise Unsupported(f"{_PATH} lists fewer than {ask.top_k} logprobs")
        return [token for token, _ in entries[forced:]], [listed for _, listed in entries]

    def _choice(self, ask: Ask, top_k: int) -> dict[str, Any]:
        body: dict[str, object] = {
            "prompt": ask.token_ids,
            "max_tokens": max(1, ask.new_tokens),
            # All are given, or the server or the model's generation_config.json would supply one.
            "temperature": ask.sampling.temperature,
            "top_p": ask.sampling.top_p,
            "top_k": ask.sampling.top_k or -1,
            "min_p": 0,
            "repetition_penalty": 1,
            "ignore_eos": True,
            "return_token_ids": True,
            "cache_salt": self._salt,
            "cache_prompt": False,
        }
        if top_k:
            body |= {"logprobs": top_k, "echo": bool(ask.first), "return_tokens_as_token_ids": True}
        try:
            choice = self.api.completion(body)
        except ServerError as error:
            if _REFUSAL.search(str(error)):
                raise Unsupported(str(error)) from None
            raise
        if choice.get("finish_reason") == "stop" and ask.new_tokens:
            raise Unsupported(f"{_PATH} does not honour ignore_eos")
        # llama.cpp leaves out a token that ends inside a character.
        match choice.get("logprobs"):
            case {"content": [*content]} if len(content) < ask.new_tokens:
                raise Unsupported(f"{_PATH} leaves some tokens out of its logprobs")
        return choice


def _entries(choice: dict[str, Any], skip: int) -> list[_Entry]:
    try:
        match choice.get("logprobs"):
            case {"content": [*content]}:
                return [
                    (
                        one["id"],
                        {e["id"]: _value(e["logprob"]) for e in (*one["top_logprobs"], one)},
                    )
                    for one in content[skip:]
                ]
            case {"tokens": [*tokens], "token_logprobs": [*own], "top_logprobs": [*tops]}:
                return [
                    (_id(token), {_id(t): _value(v) for t, v in (top | {token: value}).items()})
                    for token, value, top in list(zip(tokens, own, tops, strict=True))[skip:]
                ]
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Unsupported(f"{_PATH} does not name the tokens of its logprobs by id") from None
    raise Unsupported(f"{_PATH} gives no logprobs")


def _id(token: str) -> int:
    if not token.startswith(_VLLM_ID):
        raise ValueError(token)
    return int(token.removeprefix(_VLLM_ID))


def _value(logprob: float | None) -> float:
    return math.nan if logprob is None else float(logprob)
