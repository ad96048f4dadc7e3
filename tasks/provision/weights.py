"""A model's files: found or fetched, and identified by their content."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from k3repro.core.errors import BadInput
from k3repro.core.files import file_sha256, json_sha256, write_atomically
from k3repro.core.identity import differences
from k3repro.core.paths import cache_dir
from k3repro.core.progress import format_size, step
from k3repro.core.records import WeightsRecord
from k3repro.core.specs import Model
from k3repro.tasks.provision.hub import MODEL_FILES, download

_VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "tiktoken.model", "vocab.json")


def fetch_weights(model: Model) -> WeightsRecord:
    """The same files give the same hash, from the hub or from a folder."""
    if model.path is not None:
        folder, revision = Path(model.path), None
    else:
        assert model.repo is not None
        folder = download(model.repo, model.revision)
        revision = folder.name
    vocab_size = read_config(folder, model)["vocab_size"]
    files = model_files(folder)
    size_bytes = sum(path.stat().st_size for path in files)
    with step(f"Verifying {format_size(size_bytes)} of weights"), ThreadPoolExecutor() as pool:
        hashes = dict(zip((path.name for path in files), pool.map(_sha256, files), strict=True))
    vocabulary = next(name for name in _VOCABULARY_FILES if name in hashes)
    return WeightsRecord(
        path=str(folder),
        revision=revision,
        sha256=json_sha256(hashes),
        tokenizer_sha256=hashes[vocabulary],
        size_bytes=size_bytes,
        vocab_size=vocab_size,
    )


def model_files(folder: Path) -> list[Path]:
    files = sorted({path for pattern in MODEL_FILES for path in folder.glob(pattern)})
    if broken := [path for path in files if not path.is_file()]:
        raise BadInput(f"{broken[0]} is a link to nothing; fetch the model again")
    if not any(path.suffix == ".safetensors" for path in files):
        raise BadInput(f"{folder} holds no .safetensors weights")
    if not any(path.name in _VOCABULARY_FILES for path in files):
        raise BadInput(f"{folder} holds no tokenizer ({', '.join(_VOCABULARY_FILES)})")
    return files


def read_config(folder: Path, model: Model) -> dict[str, Any]:
    """The language model's configuration, which must be that of the model that is named."""
    path = folder / "config.json"
    try:
        whole = json.loads(path.read_bytes())
        config: dict[str, Any] = whole.get("text_config", whole)
        int(config["vocab_size"])
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; name the folder that holds it") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise BadInput(f"{path}: this is not a model's configuration with a vocab_size") from None
    if changes := list(differences(model.config, _narrowed(config, model.config))):
        raise BadInput(
            f"{folder} does not hold {model.name} ({'; '.join(changes[:3])}). For another model, "
            f"give its name too: --set 'model={{name: NAME, path: {folder}}}'"
        )
    return config


def _narrowed(found: Any, expected: JsonValue) -> Any:
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: _narrowed(found.get(key), value) for key, value in expected.items()}
    return found


def _sha256(path: Path) -> str:
    """A file's hash, remembered for as long as the file is untouched."""
    status = path.stat()
    state = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    memo = cache_dir() / "hashes" / json_sha256(state)
    with contextlib.suppress(FileNotFoundError):
        return memo.read_text()
    sha256 = file_sha256(path)
    write_atomically(memo, sha256.encode())
    return sha256
