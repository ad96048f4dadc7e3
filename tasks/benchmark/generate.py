"""SGLang's streaming `/generate`: what to send, and what its events mean."""

from dataclasses import dataclass, field

import msgspec

from k3repro.core.records import RequestRecord
from k3repro.core.secrets import redact_text
from k3repro.core.specs import Sampling

PATH = "/generate"


@dataclass(frozen=True)
class Request:
    """Encoded before the clock starts."""

    input_tokens: int
    output_tokens: int
    body: bytes
    arrival_s: float | None = None
    """When it is due, since the cell began. Without it, it goes when a stream is free."""
    follows: bool = False
    """It is the next turn of the request before it, and goes when that one has ended."""
    shared_tokens: int = 0


def encode_request(token_ids: list[int], output_tokens: int, sampling: Sampling) -> Request:
    parameters = {
        "max_new_tokens": output_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,
        "ignore_eos": sampling.ignore_eos,
    }
    body = {"input_ids": token_ids, "sampling_params": parameters, "stream": True}
    return Request(len(token_ids), output_tokens, msgspec.json.encode(body))


class _Finish(msgspec.Struct):
    type: str
    message: str | None = None


class _Meta(msgspec.Struct):
    completion_tokens: int
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    spec_verify_ct: int | None = None
    finish_reason: _Finish | None = None


class _Event(msgspec.Struct):
    meta_info: _Meta | None = None
    error: object = None


_decode = msgspec.json.Decoder(_Event).decode


@dataclass
class Answer:
    """One stream so far. Tokens are the server's running count, never a count of events."""

    error: str | None = None
    _meta: _Meta | None = None
    _done: bool = False
    _tokens: int = 0
    _chunk_times_s: list[float] = field(default_factory=list)
    _chunk_tokens: list[int] = field(default_factory=list)

    def add_event(self, data: bytes, time_s: float) -> None:
        if data == b"[DONE]":
            self._done = True
            return
        try:
            event = _decode(data)
        except msgspec.DecodeError as error:
            self.fail(f"malformed event: {error}")
            return
        if event.error is not None:
            detail = event.error.get("message") if isinstance(event.error, dict) else None
            self.fail(f"error event: {detail or event.error}")
        elif (meta := event.meta_info) is not None:
            self._meta = meta
            if meta.completion_tokens > self._tokens:
                self._chunk_times_s.append(time_s)
                self._chunk_tokens.append(meta.completion_tokens - self._tokens)
                self._tokens = meta.completion_tokens

    def fail(self, reason: str) -> None:
        """The first reason is the cause."""
        self.error = self.error or redact_text(reason)[:300]

    def record(self, index: int, request: Request, sent_s: float, ended_s: float) -> RequestRecord:
        meta = self._meta or _Meta(0)
        if meta.finish_reason is None or not self._done:
            self.fail("cut: the stream ended before the answer did")
        elif meta.finish_reason.type == "abort":
            self.fail(f"aborted: {meta.finish_reason.message}")
        elif not self._tokens:
            self.fail("empty: the answer holds no token")
        return RequestRecord(
            request_index=index,
            asked_input_tokens=request.input_tokens,
            asked_output_tokens=request.output_tokens,
            sent_s=sent_s,
            finished_s=ended_s,
            error=self.error,
            input_tokens=meta.prompt_tokens,
            cached_tokens=meta.cached_tokens,
            verify_steps=meta.spec_verify_ct,
            chunk_times_s=tuple(self._chunk_times_s),
            chunk_tokens=tuple(self._chunk_tokens),
        )
