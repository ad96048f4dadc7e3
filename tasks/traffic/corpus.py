"""Getting a corpus's file, which must have the hash that the recipe pins."""

import hashlib
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import httpx

from k3repro.core.errors import BadInput, DownloadError
from k3repro.core.files import file_sha256, write_atomically
from k3repro.core.paths import cache_dir
from k3repro.core.secrets import REDACTED
from k3repro.core.tls import tls_context
from k3repro.core.withheld import is_lost, revealed
from k3repro.core.workloads import Corpus
from k3repro.inputs.passages import parse_passages
from k3repro.inputs.saved_text import LARGEST_BYTES, read_bytes
from k3repro.tasks.traffic.generated_text import generated_file

_TIMEOUT_S = 8
_KEY = "corpus.path"


def fetch_corpus(corpus: Corpus) -> Path:
    """The user's file, or the cache's copy."""
    if corpus.path:
        return Path(corpus.path)
    if corpus.generator:
        data = generated_file(corpus.generator)
        require_pinned(data, corpus.sha256, f"generator {corpus.generator}", _KEY)
        path = cache_dir() / "corpora" / f"{corpus.sha256}.jsonl"
        if not (path.is_file() and file_sha256(path) == corpus.sha256):
            write_atomically(path, data)
        return path
    if not corpus.url:
        raise BadInput(f"corpus {corpus.name} has neither a path nor a url; give it one")
    suffix = PurePosixPath(urlsplit(corpus.url.replace(REDACTED, "")).path).suffix
    path = cache_dir() / "corpora" / f"{corpus.sha256}{suffix}"
    return fetch_pinned(corpus.url, corpus.sha256, path, _KEY)


def fetch_pinned(
    url: str, sha256: str | None, path: Path, key: str, largest_bytes: int = LARGEST_BYTES
) -> Path:
    """`key` is the recipe's key for a file that was fetched by hand."""
    if not (path.is_file() and file_sha256(path) == sha256):
        data = _download(url, key, largest_bytes)
        require_pinned(data, sha256, url, key)
        write_atomically(path, data)
    return path


def corpus_passages(corpus: Corpus) -> list[str]:
    path = fetch_corpus(corpus)
    data = read_bytes(path)
    require_pinned(data, corpus.sha256, str(path), _KEY)
    return parse_passages(path, data)


def _download(url: str, key: str, largest_bytes: int) -> bytes:
    if is_lost(url):
        raise BadInput(
            f"the credential in {url} was not stored; --set the URL again, or {key}=FILE"
        )
    data = bytearray()
    try:
        with httpx.stream(
            "GET", revealed(url), timeout=_TIMEOUT_S, follow_redirects=True, verify=tls_context()
        ) as response:
            if response.status_code != 200:
                raise httpx.HTTPError(f"status {response.status_code}")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > largest_bytes:
                    raise BadInput(f"{url}: larger than the limit of {largest_bytes >> 20} MiB")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DownloadError(
            f"{url} cannot be had ({error}); fetch it elsewhere, and --set {key}=FILE"
        ) from None
    return bytes(data)


def require_pinned(data: bytes, sha256: str | None, where: str, key: str) -> None:
    if (found := hashlib.sha256(data).hexdigest()) != sha256:
        raise BadInput(
            f"{where} has the SHA-256 {found}, and the recipe pins {sha256}; get the "
            f"pinned file, and --set {key}=FILE"
        )
