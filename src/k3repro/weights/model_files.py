"""A model's files: found or fetched, checked, and identified by their content."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from k3repro.core.errors import BadInput
from k3repro.core.files import file_sha256, json_sha256
from k3repro.core.identity import differences
from k3repro.core.progress import log
from k3repro.core.records import WeightsRecord
from k3repro.core.specs import Model, is_commit
from k3repro.machines.use_notes import keys_of, note_use
from k3repro.weights import generated, hub, hub_cache, shards
from k3repro.weights.hashes import hash_files

_VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "tiktoken.model", "vocab.json")


class Models(NamedTuple):
    """All that a recipe serves."""

    target: WeightsRecord
    draft: WeightsRecord | None = None


def fetch_weights(model: Model, *, tokenizer: bool = True) -> WeightsRecord:
    """The same files give the same hash, from the hub or from a folder."""
    note_use(model_keys(model))
    if folder := _users_folder(model, tokenizer):
        _inspect(folder, model, tokenizer)
        hashes = hash_files(shards.list_files(folder))
        _refuse(folder, _altered(folder, hashes))
    else:
        folder, hashes = _download(model, tokenizer)
    commit = hub_cache.commit_of(folder)
    if commit and is_commit(model.revision) and commit != model.revision:
        log.warning("%s is not the revision that the recipe pins, %s", folder, model.revision)
    return WeightsRecord(
        path=str(folder),
        revision=commit,
        sha256=json_sha256(hashes),
        tokenizer_sha256=hashes[_vocabulary(folder)] if tokenizer else "",
        size_bytes=sum((folder / name).stat().st_size for name in hashes),
        vocab_size=int(read_config(folder, model, tokenizer=tokenizer).get("vocab_size", 0)),
    )


def fetch_description(model: Model) -> WeightsRecord:
    """All that is known of a model from its small files, for a server that has its own weights."""
    folder = fetch_metadata(model)
    return WeightsRecord(
        path=str(folder),
        revision=None,
        sha256=None,
        tokenizer_sha256=file_sha256(folder / _vocabulary(folder)),
        size_bytes=None,
        vocab_size=int(read_config(folder, model)["vocab_size"]),
    )


def inspect_folder(model: Model, *, tokenizer: bool = True) -> None:
    """Every check of `model.path` that needs no hashing."""
    if model.path is not None:
        _inspect(hub_cache.named_folder(model), model, tokenizer)


def fetch_metadata(model: Model, *, tokenizer: bool = True) -> Path:
    """A folder with the configuration, the tokenizer and the remote code. Shards may be absent."""
    note_use(model_keys(model))
    folder = _users_folder(model, tokenizer)
    if folder is None:
        assert model.repo is not None
        folder = hub.download(model.repo, model.revision, "metadata")
    read_config(folder, model, tokenizer=tokenizer)
    if tokenizer:
        _vocabulary(folder)
    return folder


def is_here(model: Model) -> bool:
    """Whether nothing of it is left to download. The hub is not asked."""
    if model.path is not None or generated.is_generated(model):
        return True
    return hub_cache.holds(_own_snapshot(model), "whole") or bool(_users_folder(model))


def bytes_to_fetch(model: Model) -> int:
    """What is still to download. The hub is asked only if something is."""
    if is_here(model):
        return 0
    assert model.repo is not None
    return hub.missing_bytes(model.repo, model.revision, model.size_bytes)


def local_folder(model: Model) -> Path:
    """Where the files are, or will be."""
    if generated.is_generated(model):
        return generated.folder_of(model)
    try:
        return _users_folder(model) or _own_snapshot(model)
    except BadInput:  # Doctor reports what is wrong with it.
        return Path(str(model.path))


def model_keys(model: Model) -> set[str]:
    """Of all that `prune` must leave for this model. A user's folder may link into the cache."""
    if generated.is_generated(model):
        return keys_of([generated.folder_of(model)])
    if model.path is None:
        return keys_of([hub_cache.own_root(model.repo)] if model.repo else [])
    folder = local_folder(model)
    return keys_of([folder, *folder.glob("*")])


def model_files(folder: Path, *, tokenizer: bool = True) -> list[Path]:
    """The files that the engine reads, all of which are there and of the right length."""
    _refuse(folder, shards.find_faults(folder) | shards.missing_code(folder, tokenizer=tokenizer))
    files = shards.list_files(folder)
    if not any(shards.is_shard(path.name) for path in files):
        raise BadInput(f"{folder} holds no .safetensors weights")
    if tokenizer:
        _vocabulary(folder)
    return files


def read_config(folder: Path, model: Model, *, tokenizer: bool = True) -> dict[str, Any]:
    """The language model's configuration, which must be that of the model that is named."""
    path = folder / "config.json"
    try:
        whole = json.loads(path.read_bytes())
        config: dict[str, Any] = whole.get("text_config", whole)
        int(config["vocab_size"] if tokenizer else config.get("vocab_size", 0))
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


def _own_snapshot(model: Model) -> Path:
    assert model.repo is not None
    return hub_cache.snapshot_in(hub_cache.own_root(model.repo), model.revision)


def _users_folder(model: Model, tokenizer: bool | None = None) -> Path | None:
    """The folder that is named or generated, or a whole snapshot in the user's cache.

    Nothing is downloaded into any of them.
    """
    if generated.is_generated(model):
        return generated.made_folder(model)
    if model.path is not None:
        return hub_cache.named_folder(model)
    assert model.repo is not None
    if not is_commit(model.revision) or hub_cache.holds(_own_snapshot(model), "whole"):
        return None
    snapshot = hub_cache.snapshot_in(hub_cache.user_root(model.repo), model.revision)
    try:
        if tokenizer is None:
            tokenizer = (snapshot / "tokenizer_config.json").exists()
        _inspect(snapshot, model, tokenizer)
    except (BadInput, OSError):
        return None
    return snapshot


def _inspect(folder: Path, model: Model, tokenizer: bool) -> None:
    read_config(folder, model, tokenizer=tokenizer)
    model_files(folder, tokenizer=tokenizer)


def _download(model: Model, tokenizer: bool) -> tuple[Path, dict[str, str]]:
    assert model.repo is not None
    # The small files come first, so that the wrong model is refused before its weights move.
    folder = fetch_metadata(model, tokenizer=tokenizer)
    for may_repair in (True, False):
        hub.download(model.repo, folder.name)
        if not (faults := shards.find_faults(folder)):
            hashes = hash_files(shards.list_files(folder))
            if not (faults := _altered(folder, hashes)):
                return folder, hashes
        if may_repair:
            log.warning("Fetching damaged files again:%s", shards.describe(faults))
            for name in faults.keys() & {path.name for path in shards.list_files(folder)}:
                hub_cache.discard(folder / name)
    raise BadInput(
        f"{model.repo} at {folder.name} is damaged, even when fetched again:"
        f"{shards.describe(faults)}\nPin another revision, or check the mirror in HF_ENDPOINT"
    )


def _vocabulary(folder: Path) -> str:
    names = [*_VOCABULARY_FILES, *sorted(path.name for path in folder.glob("*.tiktoken"))]
    for name in names:
        if (folder / name).is_file():
            return name
    raise BadInput(f"{folder} holds no tokenizer ({', '.join(_VOCABULARY_FILES)})")


def _altered(folder: Path, hashes: Mapping[str, str]) -> dict[str, str]:
    return {
        name: "does not have the SHA-256 that Hugging Face gave for it"
        for name, sha256 in hashes.items()
        if hub_cache.promised_sha256(folder / name) not in (None, sha256)
    }


def _refuse(folder: Path, faults: Mapping[str, str]) -> None:
    if faults:
        raise BadInput(
            f"{folder} does not hold a whole model:{shards.describe(faults)}\n"
            "Copy or download these files again"
        )
