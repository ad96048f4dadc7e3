"""Job: write the model's files. A configuration and a seed give the same bytes on any machine."""

import hashlib
import json
import math
import struct
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from .. import job
from . import layout, tokenizer


def generate(folder: str, config: layout.Config, seed: int) -> None:
    documents = {
        "config.json": {"dtype": "float32", **tokenizer.SPECIAL_IDS, **config},
        **tokenizer.files(config["vocab_size"]),
    }
    write_documents(folder, documents)
    write_tensors(Path(folder, "model.safetensors"), layout.checkpoint(config), seed)


def write_documents(folder: str, documents: Mapping[str, object]) -> None:
    for name, document in documents.items():
        Path(folder, name).write_text(json.dumps(document, indent=1, sort_keys=True) + "\n")


def write_tensors(path: Path, draws: dict[str, layout.Draw], seed: int) -> None:
    """Not through safetensors, whose releases are free to order and pad a file differently."""
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, draw in draws.items():
        start, end = end, end + 4 * math.prod(draw.shape)
        entries[name] = {"dtype": "F32", "shape": draw.shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for name, draw in draws.items():
            file.write(_values(f"{seed}/{draw.same_as or name}", draw))


def _values(key: str, draw: layout.Draw) -> bytes:
    """Uniform values from SHAKE-256, whose stream is fixed, unlike torch's and NumPy's.

    Normal ones would need a logarithm, whose last bit depends on the maths library.
    """
    stream = hashlib.shake_256(key.encode()).digest(4 * math.prod(draw.shape))
    centred = np.frombuffer(stream, "<i4") / 2**31
    return bytes((centred * (math.sqrt(3) * draw.deviation) + draw.mean).astype("<f4").tobytes())


def attempt(make: Callable[..., None], **request: object) -> str | None:
    """Returns what is wrong with the configuration, which is the user's to mend."""
    try:
        make(**request)
    except KeyError as error:
        return f"its configuration has no {error}"
    except (TypeError, ValueError, ZeroDivisionError) as error:
        return f"its configuration has an unusable size ({error})"
    return None


if __name__ == "__main__":
    job.run(partial(attempt, generate))
