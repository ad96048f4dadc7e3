"""What a server will tell about itself, without generating anything."""

import http.client
import json
import string
from dataclasses import dataclass
from typing import Any

from k3repro.core.errors import InfrastructureError
from k3repro.loadgen.address import Address
from k3repro.tasks.benchmark.openai_api import messages

FALLBACK_MODEL = "default"
# Llama 2's and Mistral's. An id beyond a model's vocabulary can crash its server.
SMALL_VOCABULARY = 32_000
_LONGEST_ANSWER_BYTES = 2**26
_RARE_TEXT = (
    f"{string.printable} Kaleidoscopes, photosynthesis and thermodynamics bewildered Copenhagen's "
    "archaeologists; Straße, mañana, Москва, 東京, 科学技术."
)


@dataclass(frozen=True)
class Model:
    name: str | None
    """None if the server lists none."""
    has_tokenizer: bool


class Discovery:
    """It uses the standard library's client, which takes no time to import."""

    def __init__(self, address: Address, key: str | None, timeout_s: float) -> None:
        self._address, self._timeout_s = address, timeout_s
        self._headers = {"Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"

    def model(self) -> Model:
        """The first that is listed. Raises if nothing can be connected to."""
        match self._ask("/v1/models"):
            case {"data": [{"id": str(name)} as card, *_]}:
                return Model(name, card.get("owned_by") in ("sglang", "vllm"))
        return Model(None, False)

    def safe_vocab_size(self, model: str) -> int | None:
        """Servers do not tell their vocabulary's size, but it holds every id that they produce."""
        body = {"model": model, "prompt": _RARE_TEXT, "add_special_tokens": False}
        match self._ask("/tokenize", body):
            case {"tokens": [*ids]} if ids and all(isinstance(token, int) for token in ids):
                return int(max(ids)) + 1
        return None

    def chat_tokens(self, model: str, text: str) -> int | None:
        """The length of a one-message chat, with its template."""
        match self._ask("/tokenize", {"model": model, "messages": messages(text)}):
            case {"count": int(count)}:
                return count
            case {"tokens": [*ids]}:
                return len(ids)
        return None

    def _ask(self, path: str, body: object = None) -> Any:
        """The JSON of an answer with status 200, or else None."""
        address, timeout_s = self._address, self._timeout_s
        connection = (
            http.client.HTTPSConnection(address.host, address.port, timeout=timeout_s, context=tls)
            if (tls := address.tls)
            else http.client.HTTPConnection(address.host, address.port, timeout=timeout_s)
        )
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise no_server(address, error.strerror or str(error)) from None
        try:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
            connection.request(method, address.target(path), data, self._headers)
            response = connection.getresponse()
            if response.status != 200 or "event-stream" in response.getheader("Content-Type", ""):
                return None
            return json.loads(response.read(_LONGEST_ANSWER_BYTES))
        except (OSError, ValueError, http.client.HTTPException):
            return None
        finally:
            connection.close()


def no_server(address: Address, reason: str) -> InfrastructureError:
    remedy = "set SSL_CERT_FILE to its certificate" if "CERTIFICATE" in reason else "check the URL"
    return InfrastructureError(f"no server answers at {address} ({reason}); {remedy}")
