"""`/tokenize` and `/detokenize`, which OpenAI lacks, and which its imitators spell nearly alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from k3repro.core.errors import ServerError
from k3repro.engines.json_api import JsonApi
from k3repro.engines.tokenizer import Chat, Encoded, Tokenizer


@dataclass(frozen=True)
class ServerTokenizer(Tokenizer):
    """Nothing is cached, because nothing says which tokenizer a server has."""

    api: JsonApi
    model: str | None = None
    prefix: str = ""
    """What the server puts before both paths."""
    texts_a_request: int = 1

    def tokens(self, text: str) -> list[int] | None:
        """None if the server cannot say. So it is with the next two."""
        tokens = self._if_served("/tokenize", _of_text(text)).get("tokens")
        is_ids = isinstance(tokens, list) and all(isinstance(token, int) for token in tokens)
        return tokens if tokens and is_ids else None

    def chat_length(self, chat: Chat) -> int | None:
        match self._if_served("/tokenize", {"messages": chat}):
            case {"count": int(count)}:
                return count
            case {"tokens": [*ids]}:
                return len(ids)
        return None

    def text(self, token_ids: Sequence[int]) -> str | None:
        body = {"tokens": list(token_ids), "skip_special_tokens": False}
        answer = self._if_served("/detokenize", body)
        texts = (answer.get(key) for key in ("text", "prompt", "content"))
        return next((text for text in texts if isinstance(text, str)), None)

    def _encode(self, texts: list[str], chats: Sequence[Chat]) -> tuple[Encoded, Encoded]:
        encoded_chats = [self._required({"messages": chat}) for chat in chats]
        if self.texts_a_request == 1:
            return [self._required(_of_text(text)) for text in texts], encoded_chats
        encoded: Encoded = []
        for start in range(0, len(texts), self.texts_a_request):
            batch = texts[start : start + self.texts_a_request]
            encoded += self._required({"prompt": batch, "add_special_tokens": False})
        return encoded, encoded_chats

    def _required(self, body: dict[str, Any]) -> list[Any]:
        path = f"{self.prefix}/tokenize"
        try:
            tokens = self._ask("/tokenize", body).get("tokens")
            if not isinstance(tokens, list):
                raise ServerError(f"{path} answered with no tokens")
        except ServerError as error:
            raise ServerError(
                f"the server cannot tokenise text in its chat template ({error}); use one "
                f"whose {path} takes `messages`, or give the workloads `prompts: random`"
            ) from None
        return tokens

    def _if_served(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._ask(path, body)
        except ServerError:
            return {}

    def _ask(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        return self.api.ask(
            self.prefix + path, body | ({"model": self.model} if self.model else {})
        )


def _of_text(text: str) -> dict[str, Any]:
    """llama.cpp calls the text `content`."""
    return {"prompt": text, "content": text, "add_special_tokens": False}
