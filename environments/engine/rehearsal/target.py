"""Job: write the model's files, with a tokenizer that is remote code, as K3's is."""

import base64
import itertools
import shutil
import string
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import job
from ..k3_mini.generate import attempt, write_documents, write_tensors
from ..k3_mini.layout import Config
from . import layout
from .encoding_tiny import ROLES, SPECIAL

_REMOTE_CODE = ("tokenization_tiny.py", "encoding_tiny.py")
_TOKENIZER = {
    "tokenizer_class": "TinyTokenizer",
    "auto_map": {"AutoTokenizer": ["tokenization_tiny.TinyTokenizer", None]},
    **{f"{role}_token": token for role, token in ROLES.items()},
}


def generate(folder: str, config: Config, seed: int) -> None:
    ordinary = config["vocab_size"] - len(SPECIAL)
    if ordinary < 256:
        raise ValueError(f"vocab_size must be at least {256 + len(SPECIAL)}")
    ids = {f"{role}_token_id": ordinary + SPECIAL.index(token) for role, token in ROLES.items()}
    whole = {"dtype": "float32", **ids, **config}
    write_documents(folder, {"config.json": whole, "tokenizer_config.json": _TOKENIZER})
    ranked = enumerate(itertools.islice(_pieces(), ordinary))
    lines = (f"{base64.b64encode(piece).decode()} {rank}\n" for rank, piece in ranked)
    Path(folder, "tiktoken.model").write_text("".join(lines))
    for name in _REMOTE_CODE:
        shutil.copyfile(Path(__file__).with_name(name), Path(folder, name))
    write_tensors(Path(folder, "model.safetensors"), layout.target(config), seed)


def _pieces() -> Iterator[bytes]:
    """Every byte, and then ever longer runs of letters, each with and without a space before it."""
    yield from (bytes([byte]) for byte in range(256))
    for length in itertools.count(1):
        for letters in itertools.product(string.ascii_lowercase.encode(), repeat=length):
            yield b" " + bytes(letters)
            if length > 1:
                yield bytes(letters)


if __name__ == "__main__":
    job.run(partial(attempt, generate))
