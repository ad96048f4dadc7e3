"""One file over HTTP, going on from the byte where an earlier attempt or process stopped.

huggingface_hub 2.8 cannot: it writes to a name of its own each time, and deletes that on failure.
"""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import constants, errors, get_session
from huggingface_hub.utils._headers import build_hf_headers
from huggingface_hub.utils._http import hf_raise_for_status

RETRY_DELAYS_S = (1.0, 3.0, 10.0)
_CHUNK_BYTES = 2**20


def partial_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.resumable")


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def fetch(
    url: str,
    path: Path,
    size_bytes: int | None,
    report: Callable[[int], None],
    abandoned: threading.Event,
) -> None:
    """`path` appears once it is whole. Only attempts that bring nothing new are counted."""
    partial = partial_of(path)
    if size_bytes is None or size_of(partial) > size_bytes:
        partial.unlink(missing_ok=True)
    partial.touch()
    failures, furthest_bytes = 0, size_of(partial)
    while size_of(partial) != size_bytes and not abandoned.is_set():
        try:
            _continue(url, partial, report, abandoned)
            if size_bytes is None:
                break
            if size_of(partial) != size_bytes:
                raise ConnectionError(f"{size_of(partial):,} of {size_bytes:,} bytes arrived")
        except Exception as error:
            if size_of(partial) > furthest_bytes:
                failures, furthest_bytes = 0, size_of(partial)
            if failures == len(RETRY_DELAYS_S) or not _may_pass(error):
                raise
            abandoned.wait(RETRY_DELAYS_S[failures])
            failures += 1
    if not abandoned.is_set():
        partial.replace(path)


def _continue(
    url: str, partial: Path, report: Callable[[int], None], abandoned: threading.Event
) -> None:
    offset = size_of(partial)
    headers = build_hf_headers() | {"Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
    # The client drops the token when it is redirected to the host that stores large files.
    request = get_session().stream(
        "GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
    )
    with request as response, partial.open("r+b") as file:
        hf_raise_for_status(response)
        if response.status_code == 206:
            file.seek(offset)
        else:
            file.truncate(0)  # Some mirrors ignore a range.
        for chunk in response.iter_bytes(_CHUNK_BYTES):
            if abandoned.is_set():
                return
            file.write(chunk)
            report(file.tell())
        file.flush()
        os.fsync(file.fileno())


def _may_pass(error: Exception) -> bool:
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code in (408, 429) or error.response.status_code >= 500
    # The client wraps the network's errors, so one with a number comes from the disk.
    return not (isinstance(error, OSError) and error.errno)
