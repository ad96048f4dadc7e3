"""SGLang's HTTP API, for everything that is not timed."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx

from k3repro.core.errors import ServerError, Stalled
from k3repro.core.tls import tls_context

_FLUSH_WAIT_S = 30


@dataclass(frozen=True)
class Api:
    url: str
    timeout_s: float
    key: str | None = field(default=None, repr=False)

    def is_ready(self) -> bool:
        """SGLang answers 503 until its own warm-up is over, and then generates one token."""
        try:
            self._request("GET", "/health_generate", timeout_s=min(30, self.timeout_s))
        except ServerError:
            return False
        return True

    def answers(self) -> bool:
        try:
            self.server_info(timeout_s=2)
        except ServerError:
            return False
        return True

    def server_info(self, timeout_s: float | None = None) -> dict[str, Any]:
        """This goes through the scheduler, so an answer also shows that the scheduler lives."""
        return self._json("GET", "/server_info", timeout_s=timeout_s)

    def flush_cache(self) -> None:
        wait_s = min(_FLUSH_WAIT_S, self.timeout_s)
        try:
            self._request("POST", f"/flush_cache?timeout={wait_s}", None, wait_s + self.timeout_s)
        except ServerError as error:
            busy = "; it must have no other client" if "answered 400" in str(error) else ""
            raise type(error)(f"{error}{busy}") from None

    def generate(self, body: dict[str, object]) -> dict[str, Any]:
        return self._json("POST", "/generate", body)

    def detokenise(self, token_ids: Sequence[int]) -> str | None:
        body = {"tokens": list(token_ids), "skip_special_tokens": False}
        text = self._json("POST", "/v1/detokenize", body).get("text")
        return text if isinstance(text, str) else None

    def generate_batch(
        self, prompts: list[list[int]], sampling: Sequence[Mapping[str, object]]
    ) -> list[dict[str, Any]]:
        body = {"input_ids": prompts, "sampling_params": sampling}
        with contextlib.suppress(ValueError, TypeError):
            return [dict(answer) for answer in self._request("POST", "/generate", body).json()]
        raise ServerError("/generate did not answer a batch with a list")

    def _json(
        self, method: str, path: str, body: object = None, timeout_s: float | None = None
    ) -> dict[str, Any]:
        try:
            answer = self._request(method, path, body, timeout_s).json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise ServerError(f"{path} did not answer with a JSON object")
        return answer

    def _request(
        self, method: str, path: str, body: object = None, timeout_s: float | None = None
    ) -> httpx.Response:
        timeout_s = timeout_s or self.timeout_s
        try:
            # trust_env is off, or a proxy in the user's shell would get this local traffic.
            response = httpx.request(
                method,
                self.url + path,
                json=body,
                headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
                timeout=timeout_s,
                trust_env=False,
                verify=tls_context() if self.url.startswith("https:") else False,
            )
        except httpx.TimeoutException:
            raise Stalled(f"{path} gave no answer in {timeout_s:g} s") from None
        except httpx.HTTPError as error:
            raise ServerError(f"{path} failed: {error}") from None
        if response.status_code != 200:
            raise ServerError(f"{path} answered {response.status_code}: {response.text[:300]}")
        return response
