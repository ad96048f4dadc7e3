"""The load generator: a fixed number of streams, each sending its next request as one ends."""

import asyncio
import contextlib
import resource
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import uvloop

from k3repro.core.errors import InfrastructureError
from k3repro.core.records import RequestRecord
from k3repro.tasks.benchmark.connection import Exchange, http_post
from k3repro.tasks.benchmark.generate import PATH, Answer, Request
from k3repro.tasks.serve.api import tls_context

_WATCH_INTERVAL_S = 0.1
_SPARE_DESCRIPTORS = 256


class Load:
    """One pass over `requests`. `records` grows as they end, so progress can be read from it."""

    def __init__(
        self,
        url: str,
        requests: Sequence[Request],
        concurrency: int,
        stall_timeout_s: float,
        key: str | None = None,
    ) -> None:
        self.records: list[RequestRecord] = []
        self.stalled = False
        self._address = urlsplit(url)
        self._tls = tls_context() if self._address.scheme == "https" else None
        self._port = self._address.port or (443 if self._tls else 80)
        self._key = key
        self._requests, self._concurrency = requests, concurrency
        self._stall_timeout_s = stall_timeout_s
        self._open: set[Exchange] = set()
        self._stop = threading.Event()
        self._began = self._last_activity_s = 0.0

    def run(self) -> list[RequestRecord]:
        """A record for each request that was sent. After a stall, no more are sent."""
        allow_connections(self._concurrency)
        # An event loop swallows an exception that a signal handler raises inside a callback, which
        # is how Prefect delivers SIGTERM. So the loop has a thread, and signals land here.
        with ThreadPoolExecutor(1) as pool:
            try:
                pool.submit(uvloop.run, self._drive()).result()
            finally:
                self._stop.set()
        return sorted(self.records, key=lambda record: record.request_index)

    def _clock(self) -> float:
        self._last_activity_s = time.perf_counter() - self._began
        return self._last_activity_s

    async def _drive(self) -> None:
        self._began = time.perf_counter()
        queue = iter(enumerate(self._requests))
        streams = asyncio.gather(*(self._stream(queue) for _ in range(self._concurrency)))
        while not (await asyncio.wait([streams], timeout=_WATCH_INTERVAL_S))[0]:
            # The whole server must be silent: one request may queue for long behind the others.
            silent_s = time.perf_counter() - self._began - self._last_activity_s
            if self._stop.is_set():
                streams.cancel()
            elif silent_s > self._stall_timeout_s:
                self.stalled = True
                for exchange in self._open:
                    exchange.abandon(f"stalled: nothing came for {self._stall_timeout_s:g} s")
        with contextlib.suppress(asyncio.CancelledError):
            await streams

    async def _stream(self, queue: Iterator[tuple[int, Request]]) -> None:
        while not self.stalled and (item := next(queue, None)):
            self.records.append(await self._send(*item))

    async def _send(self, index: int, request: Request) -> RequestRecord:
        answer = Answer()
        exchange = Exchange(answer, self._clock)
        message = http_post(
            self._address.netloc, self._address.path + PATH, request.body, self._key
        )
        sent_s = self._clock()
        try:
            async with asyncio.timeout(self._stall_timeout_s):
                transport, _ = await asyncio.get_running_loop().create_connection(
                    lambda: exchange, self._address.hostname or "", self._port, ssl=self._tls
                )
        except OSError as error:
            answer.fail(f"no connection: {error.strerror or 'timed out'}")
            return answer.record(index, request, sent_s, self._clock())
        self._open.add(exchange)
        try:
            sent_s = self._clock()
            if not transport.is_closing():
                transport.write(message)
            return answer.record(index, request, sent_s, await exchange.ended)
        finally:
            self._open.discard(exchange)
            transport.abort()


def allow_connections(count: int) -> None:
    """Raise the limit on open files, whose usual 1,024 would cap the load."""
    needed = count + _SPARE_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > hard:
        raise InfrastructureError(
            f"{count} streams need {needed} open files, and the limit is {hard}; raise ulimit -n"
        )
    if needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
