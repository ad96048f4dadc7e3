"""A server's URL, which may end in the path of an API."""

import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from k3repro.core.errors import BadInput
from k3repro.core.tls import tls_context


@dataclass(frozen=True)
class Address:
    secure: bool
    host: str
    port: int
    root: str
    """What a proxy puts before every path."""
    api_path: str
    """What the URL has after that."""
    query: str

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.secure else 80) else f"{host}:{self.port}"

    @property
    def tls(self) -> ssl.SSLContext | None:
        return tls_context() if self.secure else None

    def target(self, path: str) -> str:
        """A gateway's own spelling of an API's path, without `/v1`, is kept."""
        if path == f"/v1{self.api_path}":
            path = self.api_path
        return self.root + path + (f"?{self.query}" if self.query else "")

    def __str__(self) -> str:
        return f"{'https' if self.secure else 'http'}://{self.authority}{self.root}"


def split_url(url: str, api_paths: Sequence[str] = ()) -> Address:
    """The longest of `api_paths` that it ends in is no part of its root."""
    example = "write it like http://127.0.0.1:30000"
    try:
        parts = urlsplit(url.strip())
        port, host = parts.port, (parts.hostname or "").encode("idna").decode()
    except ValueError as error:
        raise BadInput(f"the URL cannot be read ({error}); {example}") from None
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", host) or port == 0:
        raise BadInput(f"the URL needs http:// or https://, a host and a valid port; {example}")
    if parts.username is not None:
        raise BadInput("the URL holds a user name; put the server's key in K3REPRO_API_KEY instead")
    secure = parts.scheme == "https"
    path = quote(parts.path.rstrip("/"), safe="/%:@")
    root = min((path.removesuffix(one) for one in api_paths), key=len, default=path)
    query = quote(parts.query, safe="=&%+/:,")
    return Address(secure, host, port or (443 if secure else 80), root, path[len(root) :], query)
