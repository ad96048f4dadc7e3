"""Released names of `k3repro.inputs` whose shape has changed."""

from pathlib import Path

from k3repro.core.errors import BadInput
from k3repro.inputs import saved_text


def decode(path: Path, data: bytes, *, fallback: str | None = None) -> str:
    try:
        return saved_text.decode(path, data)
    except BadInput:
        if fallback is None or data.startswith(saved_text._CONTAINERS):
            raise
    return data.decode(fallback, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
