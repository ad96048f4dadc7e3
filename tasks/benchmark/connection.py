"""One streamed HTTP exchange, timed at the moment that its bytes arrive."""

import asyncio
from collections.abc import Callable

import httptools

from k3repro.tasks.benchmark.generate import Answer
from k3repro.tasks.benchmark.sse import EventParser

_LONGEST_ERROR_BYTES = 1000


def http_post(authority: str, path: str, body: bytes, key: str | None) -> bytes:
    lines = [
        f"POST {path} HTTP/1.1",
        f"Host: {authority}",
        "Content-Type: application/json",
        "Accept: text/event-stream",
        f"Content-Length: {len(body)}",
        "Connection: close",
        *([f"Authorization: Bearer {key}"] if key else []),
    ]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


class Exchange(asyncio.Protocol):
    """Feeds a response to an `Answer`. The `on_*` methods are httptools' callbacks."""

    def __init__(self, answer: Answer, clock: Callable[[], float]) -> None:
        self.ended: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self._answer, self._clock = answer, clock
        self._http = httptools.HttpResponseParser(self)
        self._events = EventParser()
        self._now_s = 0.0
        self._status = 0
        self._error_body = b""

    def data_received(self, data: bytes) -> None:
        self._now_s = self._clock()
        try:
            self._http.feed_data(data)
        except httptools.HttpParserError as error:
            self.abandon(f"malformed HTTP: {error}")

    def connection_lost(self, error: Exception | None) -> None:
        if error and not self.ended.done():
            self._answer.fail(f"cut: {error}")
        self._end(self._clock())

    def on_headers_complete(self) -> None:
        self._status = self._http.get_status_code()

    def on_body(self, body: bytes) -> None:
        if self._status != 200:
            self._error_body = (self._error_body + body)[:_LONGEST_ERROR_BYTES]
            return
        for data in self._events.feed(body):
            self._answer.add_event(data, self._now_s)

    def on_message_complete(self) -> None:
        if self._status >= 200:
            self._end(self._now_s)

    def abandon(self, reason: str) -> None:
        if not self.ended.done():
            self._answer.fail(reason)
            self._end(self._clock())

    def _end(self, time_s: float) -> None:
        if self.ended.done():
            return
        if self._status not in (0, 200):
            self._answer.fail(f"HTTP {self._status}: {self._error_body.decode(errors='replace')}")
        self.ended.set_result(time_s)
