"""A user's data file as text, in whichever encoding it was saved."""

import codecs
from pathlib import Path

from k3repro.core.errors import BadInput

LARGEST_BYTES = 32 * 2**20

_CONTAINERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1", b"%PDF")


def read_bytes(path: Path, largest_bytes: int = LARGEST_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(largest_bytes + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if len(data) > largest_bytes:
        large = largest_bytes >= 2**20
        limit = f"{largest_bytes >> 20} MiB" if large else f"{largest_bytes >> 10} KiB"
        raise BadInput(f"{path}: larger than the limit of {limit}")
    return data


def decode(path: Path, data: bytes, *, fallback: str | None = None) -> str:
    """UTF-8, or the UTF-16 that Windows tools save. Every line ends in a line feed."""
    if data.startswith(_CONTAINERS):
        raise BadInput(f"{path}: this is a workbook or an archive; save or unpack it as text")
    encoding = "utf-8-sig"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif data[:2].count(0) == 1:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if fallback is None:
            line = data.count(b"\n", 0, error.start) + 1
            raise BadInput(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from None
        text = data.decode(fallback, errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
