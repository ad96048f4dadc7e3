"""One streamed HTTP exchange, timed at the moment that its bytes arrive."""

import asyncio
import zlib
from collections.abc import Callable
from http import HTTPStatus

import httptools

from k3repro.core.cell_records import RATE_LIMITED
from k3repro.loadgen.dialect import CUT, Tally
from k3repro.loadgen.sse import LONGEST_EVENT_BYTES, EventParser, EventTooLong, NamedEvent

_LONGEST_ERROR_BYTES = 1000
_LONGEST_HEAD_BYTES = 2**20
_LONGEST_INFLATED_BYTES = 2**24
_BODY_END_WAIT_S = 0.05
_SSE_STARTS = (b"data", b"event", b"id", b"retry", b":")


def http_post(
    authority: str, path: str, body: bytes, key: str | None, keep_alive: bool = False
) -> bytes:
    lines = [
        f"POST {path} HTTP/1.1",
        f"Host: {authority}",
        "Content-Type: application/json",
        "Accept: text/event-stream",
        "Accept-Encoding: identity",
        f"Content-Length: {len(body)}",
        *([] if keep_alive else ["Connection: close"]),
        *([f"Authorization: Bearer {key}"] if key else []),
    ]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


class HttpExchange(asyncio.Protocol):
    """Feeds a response to a `Tally`. The `on_*` methods are httptools' callbacks."""

    def __init__(
        self,
        answer: Tally,
        clock: Callable[[], float],
        longest_event_bytes: int = LONGEST_EVENT_BYTES,
    ) -> None:
        self.ended: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self.answer = answer
        self.sent_s = clock()
        self.reusable = False
        """The response was whole, and the server will take another request."""
        self.resend: Callable[[], bool] | None = None
        """Asked if the connection closes without a byte. True means that the request goes again."""
        self._clock = clock
        self._http: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._events = EventParser(longest_event_bytes)
        self._now_s = 0.0
        self._over_s: float | None = None
        self._status = self._head_bytes = 0
        self._headers: dict[bytes, bytes] = {}
        self._inflate: zlib._Decompress | None = None
        self._streaming = False
        """An uncompressed stream has begun, so a piece of body needs no more looking at."""
        self._body_start = b""

    def data_received(self, data: bytes) -> None:
        self._now_s = self._clock()
        if self._http is None:
            self.reusable = False
            return
        try:
            self._http.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.reusable = False
            self.abandon(f"malformed HTTP: {error.__context__ or error}")
        if not self._status:
            self._head_bytes += len(data)
            if self._head_bytes > _LONGEST_HEAD_BYTES:
                self.abandon("malformed HTTP: the headers do not end")

    def connection_lost(self, error: Exception | None) -> None:
        if self.ended.done():
            return
        if not self._status and not self._head_bytes and self.resend and self.resend():
            return
        ends_by_closing = self._status and not (
            self._headers.keys() & {b"content-length", b"transfer-encoding"}
        )
        self._end(self._clock(), f"cut: {error}" if error else None if ends_by_closing else CUT)

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            self._headers[name.lower()] = value.strip()

    def on_headers_complete(self) -> None:
        if self._http is None or (status := self._http.get_status_code()) < 200:
            self._headers.clear()
            return
        self._status = status
        encoding = self._headers.get(b"content-encoding", b"").lower()
        if encoding in (b"gzip", b"x-gzip", b"deflate"):
            self._inflate = zlib.decompressobj(zlib.MAX_WBITS | 32)
        elif encoding not in (b"", b"identity"):
            self.abandon(f"compressed with {_text(encoding)}, although identity was asked for")

    def on_body(self, body: bytes) -> None:
        answer = self.answer
        if answer.over:
            return
        try:
            for data in self._events.feed(body if self._streaming else self._inspect(body)):
                if type(data) is NamedEvent:
                    self._add_named(data)
                else:
                    answer.add_event(data, self._now_s)
                if answer.over:
                    self._await_end_of_body()
                    return
        except (EventTooLong, zlib.error) as error:
            self.abandon(f"malformed stream: {error}")

    def on_message_complete(self) -> None:
        if self._status and self._http:
            self.reusable = self._http.should_keep_alive()
            self._end(self._now_s)

    def abandon(self, reason: str) -> None:
        self._end(self._clock(), reason)

    def _inspect(self, body: bytes) -> bytes:
        if self._inflate:
            body = self._inflate.decompress(body, _LONGEST_INFLATED_BYTES)
            if self._inflate.unconsumed_tail:
                raise EventTooLong("a compressed piece is too long")
        self._body_start = (self._body_start + body)[:_LONGEST_ERROR_BYTES]
        if self._status != 200:
            if len(self._body_start) == _LONGEST_ERROR_BYTES:
                self._end(self._now_s)
            return b""
        self._streaming = not self._inflate and self._is_sse()
        return body

    def _is_sse(self) -> bool:
        return self._body_start.lstrip(b"\xef\xbb\xbf\r\n").startswith(_SSE_STARTS)

    def _add_named(self, event: NamedEvent) -> None:
        if event.name == b"error":
            self.answer.fail(f"error event: {_text(event)}")
        elif event.startswith((b"{", b"[DONE]")):  # Anything else is a proxy's ping.
            self.answer.add_event(event, self._now_s)

    def _await_end_of_body(self) -> None:
        """It follows the last event at once and frees the connection, unless a proxy holds it."""
        self._over_s = self._now_s
        asyncio.get_running_loop().call_later(_BODY_END_WAIT_S, self._end, self._now_s)

    def _end(self, time_s: float, reason: str | None = None) -> None:
        if self.ended.done():
            return
        if self._over_s is None and (reason := self._refusal() or reason):
            self.answer.fail(reason)
        # Both refer back to this object, and the garbage collector is off.
        self._http = self.resend = None
        self.ended.set_result(self._over_s or time_s)

    def _refusal(self) -> str | None:
        if self._status not in (0, 200):
            if location := self._headers.get(b"location"):
                return f"HTTP {self._status}: redirected to {_text(location)}; use that URL"
            refusal = f"HTTP {self._status}: {_text(self._body_start)}"
            is_limit = self._status == HTTPStatus.TOO_MANY_REQUESTS
            return f"{RATE_LIMITED}: {refusal}" if is_limit else refusal
        if self._body_start.strip() and not self._is_sse() and not self.answer.chunk_times_s:
            return f"not a stream: {_text(self._body_start)}"
        return None


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
