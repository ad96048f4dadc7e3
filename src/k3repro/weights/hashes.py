"""Files' SHA-256, each computed once for as long as the file is untouched."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from k3repro.core.errors import InfrastructureError
from k3repro.core.files import json_sha256, write_atomically
from k3repro.core.paths import cache_dir
from k3repro.core.progress import format_size, step
from k3repro.core.threads import in_parallel
from k3repro.weights.meter import Meter

_CHUNK_BYTES = 4 * 2**20
_MOST_READERS = 32


def hash_files(files: Sequence[Path]) -> dict[str, str]:
    """By file name."""
    sizes = {path.name: path.stat().st_size for path in files}
    hashes = {path.name: _remembered(path) for path in files}
    new = [path for path in files if not hashes[path.name]]
    meter = Meter(sum(sizes.values()), {name: sizes[name] for name in hashes if hashes[name]})
    readers = min(_MOST_READERS, len(os.sched_getaffinity(0)))
    with step(f"Verifying {format_size(meter.total_bytes)} of weights", meter.__str__):
        found = in_parallel(lambda path, abandoned: _read(path, meter, abandoned), new, readers)
    return hashes | {path.name: sha256 for path, sha256 in zip(new, found, strict=True)}


def _memo(path: Path) -> Path:
    status = path.stat()
    state = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return cache_dir() / "hashes" / json_sha256(state)


def _remembered(path: Path) -> str:
    with contextlib.suppress(OSError):
        return _memo(path).read_text()
    return ""


def _read(path: Path, meter: Meter, abandoned: threading.Event) -> str:
    digest = hashlib.sha256()
    try:
        memo = _memo(path)
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                if abandoned.is_set():
                    return ""
                digest.update(chunk)
                meter.done_bytes[path.name] = file.tell()
    except OSError as error:
        raise InfrastructureError(f"{path} cannot be read: {error.strerror}") from error
    with contextlib.suppress(OSError):  # A cache that cannot be written costs only time.
        write_atomically(memo, digest.hexdigest().encode())
    return digest.hexdigest()
