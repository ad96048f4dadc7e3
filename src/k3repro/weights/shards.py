"""What is wrong with a model's files, as far as their headers show. No tensor is read."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

# What the engine reads: weights, configuration, tokenizer and remote code, all at the top level.
MODEL_FILES = ("*.safetensors", "*.json", "*.py", "*.model", "*.tiktoken", "*.jinja", "merges.txt")
INDEX = "model.safetensors.index.json"

_NUMBERED = re.compile(r"(?P<stem>.+)-(?P<number>\d+)-of-(?P<count>\d{1,6})\.safetensors")
_LFS_POINTER = b"version https://git-lfs"
_LENGTH_BYTES = 8
_LARGEST_HEADER_BYTES = 100_000_000  # The format's own limit.
_MOST_SHARDS = 10_000
_SHOWN_FAULTS = 10


class _Fault(Exception):
    """The end of a sentence that starts with a file's name."""


def is_shard(name: str) -> bool:
    return name.endswith(".safetensors")


def list_files(folder: Path) -> list[Path]:
    return sorted({path for pattern in MODEL_FILES for path in folder.glob(pattern)})


def find_faults(folder: Path) -> dict[str, str]:
    """By file name, the end of a sentence such as `is missing`."""
    faults: dict[str, str] = {}
    present = {path.name for path in list_files(folder)}
    try:
        indexed = _read_index(folder / INDEX) if INDEX in present else {}
    except _Fault as fault:
        indexed, faults[INDEX] = {}, str(fault)
    for name in sorted(present | set(indexed or _numbered_series(present))):
        try:
            _check_file(folder / name, indexed.get(name, set()))
        except _Fault as fault:
            faults[name] = str(fault)
    return faults


def missing_code(folder: Path, *, tokenizer: bool) -> dict[str, str]:
    """The remote code that loading the configuration and the tokenizer imports, but is absent."""
    loaders = {"config.json": "AutoConfig"}
    if tokenizer:
        loaders["tokenizer_config.json"] = "AutoTokenizer"
    faults = {}
    for source, loader in loaders.items():
        try:
            classes = json.loads((folder / source).read_bytes())["auto_map"][loader]
        except (OSError, ValueError, KeyError, TypeError):
            continue
        for name in classes if isinstance(classes, list) else [classes]:
            # "org/repo--module.Class" is in another repository.
            local = re.fullmatch(r"(\w+)\.\w+", str(name))
            if local and not (folder / f"{local[1]}.py").exists():
                faults[f"{local[1]}.py"] = f"is missing, and {source} names it"
    return faults


def describe(faults: Mapping[str, str]) -> str:
    """One indented line a file. Each kind of fault is shown before any kind is repeated."""
    first_of_kind = {
        re.sub(r"[\d,]|:.*", "", faults[name]): name for name in reversed(list(faults))
    }
    shown = list(dict.fromkeys([*first_of_kind.values(), *faults]))[:_SHOWN_FAULTS]
    lines = [f"{name} {faults[name]}" for name in sorted(shown)]
    if len(faults) > len(shown):
        lines.append(f"and {len(faults) - len(shown)} more")
    return "".join(f"\n  {line}" for line in lines)


def _read_index(path: Path) -> dict[str, set[str]]:
    """Each shard's tensors."""
    shards: dict[str, set[str]] = {}
    try:
        for tensor, shard in json.loads(path.read_bytes())["weight_map"].items():
            shards.setdefault(str(shard), set()).add(tensor)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise _Fault("is not an index with a weight_map") from None
    return shards


def _numbered_series(names: set[str]) -> set[str]:
    """Without an index, a name such as model-00003-of-00096 still says what else there is."""
    found = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if any(int(match["number"]) == 0 for match in found):
        return set()  # Counted from 0, a series may end at its count or before it.
    series = {(match["stem"], len(match["number"]), match["count"]) for match in found}
    return {
        f"{stem}-{number:0{width}}-of-{count}.safetensors"
        for stem, width, count in series
        for number in range(1, min(int(count), _MOST_SHARDS) + 1)
    }


def _check_file(path: Path, indexed: set[str]) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
            if start == _LFS_POINTER:
                raise _Fault("is a Git LFS pointer: `git lfs pull` fetches the file")
            if not is_shard(path.name):
                return
            size_bytes = path.stat().st_size
            header_bytes = int.from_bytes(start[:_LENGTH_BYTES], "little")
            if header_bytes > _LARGEST_HEADER_BYTES:
                raise _Fault("is not a safetensors file")
            if size_bytes < _LENGTH_BYTES + header_bytes:
                raise _Fault(f"is truncated: its {size_bytes:,} bytes end inside its header")
            file.seek(_LENGTH_BYTES)
            ends = _tensor_ends(file.read(header_bytes))
    except FileNotFoundError:
        raise _Fault("is a link to nothing" if path.is_symlink() else "is missing") from None
    except OSError as error:
        raise _Fault(f"cannot be read: {error.strerror}") from None
    implied_bytes = _LENGTH_BYTES + header_bytes + max(ends.values(), default=0)
    if size_bytes != implied_bytes:
        fault = "truncated" if size_bytes < implied_bytes else "too long"
        raise _Fault(f"is {fault}: {size_bytes:,} bytes, but its header says {implied_bytes:,}")
    if absent := indexed - ends.keys():
        raise _Fault(f"lacks tensors that the index places in it: {min(absent)}")


def _tensor_ends(header: bytes) -> dict[str, int]:
    try:
        return {
            name: int(entry["data_offsets"][1])
            for name, entry in json.loads(header).items()
            if name != "__metadata__"
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _Fault("is not a safetensors file") from None
