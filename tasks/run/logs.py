"""Taking credentials out of a run's logs, which servers write by themselves."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from k3repro.core.files import replacing
from k3repro.core.secrets import redact_log

_PIECE_BYTES = 2**20


def redact_logs(folder: Path) -> None:
    """Those that the server came by on its own, as from its image. A keeper hides the recipe's."""
    for path in sorted(folder.glob("*.log")):
        # A full disk must not keep a run from closing.
        with contextlib.suppress(OSError):
            if any(before != after for before, after in _pieces(path)):
                with replacing(path) as partial, partial.open("wb") as file:
                    file.writelines(after for _, after in _pieces(path))


def _pieces(path: Path) -> Iterator[tuple[bytes, bytes]]:
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES) + file.readline(_PIECE_BYTES):
            text = redact_log(piece.decode(errors="surrogateescape"))
            yield piece, text.encode(errors="surrogateescape")
