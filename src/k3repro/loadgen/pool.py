"""Connections to one server, which are kept for the next request.

A new one waits until the server accepts it, and on a busy server that wait would count as TTFT.
A kept one can close just as a request goes out, which says nothing about the request.
"""

import asyncio
import errno
import resource
import socket
from collections.abc import Callable

from k3repro.core.errors import InfrastructureError
from k3repro.loadgen.address import Address
from k3repro.loadgen.exchange import HttpExchange, http_post

NO_CONNECTION = "no connection"
CLIENT_LIMIT = "client limit"
_SPARE_DESCRIPTORS = 256
_CLIENT_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
# A close that crossed the request on the wire comes within a round trip. A later one is a failure.
_STALE_WITHIN_S = 1.0


class ConnectionPool:
    def __init__(self, address: Address, path: str, key: str | None, clock: Callable[[], float]):
        self._address, self._target = address, address.target(path)
        self._key, self._clock = key, clock
        self._tls = address.tls
        self._idle: list[asyncio.Transport] = []
        self._keeps = True
        """Until a plain server has closed a connection that it had offered to keep."""
        self._is_proven = False
        """A plain server has answered on a kept connection, so a close is no longer excused."""
        self._hosts: list[str] = []
        self._unresolved = OSError()
        self.unreached = 0
        """How many requests found no server."""
        try:
            found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
            self._hosts = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        except OSError as error:
            self._unresolved = error

    async def post(self, body: bytes, exchange: HttpExchange) -> float:
        """Returns when the exchange ended."""
        message = http_post(self._address.authority, self._target, body, self._key, self._keeps)
        transport = kept = self._take_idle()
        opening: asyncio.Task[None] | None = None

        async def send_on_new(first_try: bool) -> None:
            nonlocal transport
            if transport := await self._connect(exchange):
                if first_try:
                    exchange.sent_s = self._clock()
                if not transport.is_closing():
                    transport.write(message)

        def resend() -> bool:
            nonlocal opening
            if opening or self._is_proven or self._clock() - exchange.sent_s > _STALE_WITHIN_S:
                return False
            self._keeps = self._tls is not None  # There, each handshake costs as much as an answer.
            opening = asyncio.ensure_future(send_on_new(first_try=False))
            return True

        if transport:
            exchange.resend = resend
            transport.set_protocol(exchange)
            transport.write(message)
        else:
            opening = asyncio.ensure_future(send_on_new(first_try=True))
        try:
            return await exchange.ended
        finally:
            if opening:
                opening.cancel()
            if transport and self._keeps and exchange.reusable:
                self._is_proven |= transport is kept and not self._tls
                self._idle.append(transport)
            elif transport:
                transport.abort()

    def release(self) -> None:
        """A stream has ended. Its plain connection must not idle, and hold a server's thread."""
        if not self._tls and self._idle:
            self._idle.pop().abort()

    def close(self) -> None:
        while transport := self._take_idle():
            transport.abort()

    def _take_idle(self) -> asyncio.Transport | None:
        while self._idle:
            if not (transport := self._idle.pop()).is_closing():
                return transport
        return None

    async def _connect(self, exchange: HttpExchange) -> asyncio.Transport | None:
        """A name may have several addresses. The one that answered is tried first from then on."""
        failure = self._unresolved
        for host in self._hosts:
            try:
                transport, _ = await asyncio.get_running_loop().create_connection(
                    lambda: exchange,
                    host,
                    self._address.port,
                    ssl=self._tls,
                    server_hostname=self._address.host if self._tls else None,
                )
            except OSError as error:
                failure = error
                continue
            self._hosts = [host, *(other for other in self._hosts if other != host)]
            return transport
        is_own = failure.errno in _CLIENT_ERRORS
        self.unreached += not is_own
        cause = failure.strerror or str(failure) or type(failure).__name__
        exchange.abandon(f"{CLIENT_LIMIT if is_own else NO_CONNECTION}: {cause}")
        return None


def most_connections() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[1] - _SPARE_DESCRIPTORS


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
