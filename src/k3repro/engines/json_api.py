"""JSON over HTTP, for every request that is not timed.

The standard library's client takes no time to import, which `bench` needs, and ignores any proxy
in the user's shell, which must not get this traffic.
"""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from k3repro.core.errors import (
    ConnectTimeout,
    InfrastructureError,
    Refused,
    ServerError,
    Stalled,
    Unreachable,
)
from k3repro.loadgen.address import Address, split_url

_LONGEST_ANSWER_BYTES = 2**28
_SHOWN_CHARACTERS = 300


@dataclass(frozen=True)
class JsonApi:
    url: str
    timeout_s: float
    key: str | None = field(default=None, repr=False)

    @property
    def address(self) -> Address:
        return split_url(self.url)

    def ask(self, path: str, body: object = None, timeout_s: float | None = None) -> dict[str, Any]:
        """A POST if there is a body, and otherwise a GET."""
        answer = self.exchange("GET" if body is None else "POST", path, body, timeout_s)
        if not isinstance(answer, dict):
            raise ServerError(f"{path} did not answer with a JSON object")
        return answer

    def exchange(
        self,
        method: str,
        path: str,
        body: object = None,
        timeout_s: float | None = None,
        **query: object,
    ) -> Any:
        """The JSON of an answer with status 200, or None if it is no JSON."""
        address, timeout_s = self.address, timeout_s or self.timeout_s
        target = address.target(path)
        if query:
            target += ("&" if address.query else "?") + urlencode(query)
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {self.key}"} if self.key else {}
        data = None if body is None else json.dumps(body).encode()
        with closing(_connected(address, timeout_s, path)) as connection:
            try:
                connection.request(method, target, data, headers)
                response = connection.getresponse()
                is_stream = "event-stream" in response.getheader("Content-Type", "")
                answer = b"" if is_stream else response.read(_LONGEST_ANSWER_BYTES)
            except TimeoutError:
                raise Stalled(f"{path} gave no answer in {timeout_s:g} s") from None
            except (OSError, http.client.HTTPException) as error:
                raise ServerError(f"{path} failed: {error}") from None
        if response.status != 200:
            text = answer.decode(errors="replace")[:_SHOWN_CHARACTERS]
            status, wait = response.status, response.getheader("Retry-After", "")
            raise Refused(f"{path} answered {status}: {text}", status, text, wait)
        try:
            return json.loads(answer)
        except (ValueError, RecursionError):
            return None


def _connected(address: Address, timeout_s: float, path: str) -> http.client.HTTPConnection:
    connection = (
        http.client.HTTPSConnection(address.host, address.port, timeout=timeout_s, context=tls)
        if (tls := address.tls)
        else http.client.HTTPConnection(address.host, address.port, timeout=timeout_s)
    )
    try:
        connection.connect()
    except OSError as error:
        connection.close()
        failure = ConnectTimeout if isinstance(error, TimeoutError) else Unreachable
        raise failure(f"{path} failed: {error}", error.strerror or str(error)) from None
    return connection


def no_server(address: Address, reason: str) -> InfrastructureError:
    remedy = "set SSL_CERT_FILE to its certificate" if "CERTIFICATE" in reason else "check the URL"
    return InfrastructureError(f"no server answers at {address} ({reason}); {remedy}")
