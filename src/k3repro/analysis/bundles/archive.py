"""A bundle's zip: writing it, and unpacking one that anybody may have made."""

import hashlib
import json
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from k3repro.analysis.bundles.contents import optional_names, required_names
from k3repro.analysis.bundles.parquet_size import decoded_bytes
from k3repro.core.errors import BadInput, DamagedRun
from k3repro.core.files import file_sha256, replacing
from k3repro.core.records import AS_STORED, RunRecord
from k3repro.warehouse.folder import RunFolder

BUNDLE_VERSION = 1
INDEX = "bundle.json"
MOST_FILES = 20_000
LARGEST_BYTES = 4 * 2**30
LARGEST_FILE_BYTES = 256 * 2**20

_LARGEST_TEXT_BYTES = {".yaml": 2**20, ".txt": 2**20}
_PLAIN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}"
_MEMBER = re.compile(rf"{_PLAIN}(/{_PLAIN}){{0,2}}")


def write_archive(path: Path, run_id: str, files: Iterable[tuple[str, bytes]]) -> None:
    """It holds no time and no owner, so the same files always give the same bytes."""
    hashes = {}
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:

        def add(name: str, data: bytes) -> None:
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)

        for name, data in files:
            add(name, data)
            hashes[name] = hashlib.sha256(data).hexdigest()
        index = {"format_version": BUNDLE_VERSION, "run_id": run_id, "sha256": hashes}
        add(INDEX, json.dumps(index, indent=1).encode())


def is_archive(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(2) == b"PK"
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def unpack(path: Path, runs: Path) -> tuple[RunFolder, list[str]]:
    """Into a new folder of `runs`. Also gives the files that do not match their hashes."""
    if not is_archive(path):
        raise BadInput(f"{path}: this is no bundle; `k3repro export` makes one")
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(archive)
            run_id, hashes = _index(archive, members)
            folder = RunFolder(runs / run_id)
            for name in members.keys() - {INDEX}:
                (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
                # A member yields no more than its stated size, and fails its checksum if cut.
                with archive.open(name) as source, (folder.path / name).open("xb") as target:
                    shutil.copyfileobj(source, target)
        names = sorted(members.keys() - {INDEX})
        _require_small(folder, names)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise BadInput(f"{path}: this is not a whole bundle ({error}); fetch it again") from None
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise BadInput(f"{path}: refused, because a name is both a file and a folder") from None
    except BadInput as error:
        raise BadInput(f"{path}: refused, because {error}") from None
    found = {name: file_sha256(folder.path / name) for name in names}
    return folder, [
        n for n in sorted(found.keys() | hashes.keys()) if found.get(n) != hashes.get(n)
    ]


def sealed_record(path: Path, folder: RunFolder) -> RunRecord:
    """Of an unpacked bundle, which must hold its run's files and no others."""
    names = {str(p.relative_to(folder.path)) for p in folder.path.rglob("*") if p.is_file()}
    try:
        run = RunRecord.model_validate_json(folder.record_path.read_bytes(), context=AS_STORED)
        plain = all(map(_MEMBER.fullmatch, [*required_names(run), *optional_names(run)]))
    except (OSError, ValueError):
        cause = "its run.json is no run's record, or needs a newer k3repro"
        raise BadInput(f"{path}: refused, because {cause}") from None
    if not plain:
        raise BadInput(f"{path}: refused, because an arm, workload or check has no plain name")
    if extra := names - {*required_names(run), *optional_names(run)}:
        raise BadInput(f"{path}: refused, because {min(extra)} is no part of its run")
    if lacking := set(required_names(run)) - names:
        raise BadInput(f"{path}: refused, because it lacks {min(lacking)}")
    folder.seal()
    try:
        folder.read()
    except DamagedRun as error:
        cause = str(error).partition("cannot be used: ")[2]
        raise BadInput(f"{path}: refused, because {cause}") from None
    return run  # As it was written, since the bundle's other files must agree with it.


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    if len(archive.infolist()) > MOST_FILES:
        raise BadInput(f"it holds more than {MOST_FILES:,} files")
    members: dict[str, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        name, kind = member.orig_filename, stat.S_IFMT(member.external_attr >> 16)
        if not _MEMBER.fullmatch(name.removesuffix("/")):
            raise BadInput(f"{name[:80]!r} is no plain name within the bundle")
        if kind not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise BadInput(f"{name} is a link or a device")
        if name in members:
            raise BadInput(f"it holds {name} twice")
        packed_plainly = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if member.flag_bits & 1 or not packed_plainly:
            raise BadInput(f"{name} is encrypted, or packed by another method than deflate")
        largest = _LARGEST_TEXT_BYTES.get(Path(name).suffix, LARGEST_FILE_BYTES)
        if member.file_size > largest:
            raise BadInput(f"{name} unpacks to more than {largest >> 20} MiB")
        if not member.is_dir():
            members[name] = member
    _require_total(sum(member.file_size for member in members.values()))
    return members


def _index(
    archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo]
) -> tuple[str, dict[str, str]]:
    if INDEX not in members:
        raise BadInput(f"it has no {INDEX}; `k3repro export` makes a bundle")
    try:
        with archive.open(INDEX) as file:
            index = json.loads(file.read(LARGEST_FILE_BYTES))
        if index["format_version"] > BUNDLE_VERSION:
            raise BadInput(f"its format {index['format_version']} needs a newer k3repro")
        if not re.fullmatch(_PLAIN, index["run_id"]):
            raise BadInput("its run id is no plain name")
        return index["run_id"], {**index["sha256"]}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadInput(f"its {INDEX} is not the JSON that `k3repro export` writes") from None


def _require_small(folder: RunFolder, names: list[str]) -> None:
    total = 0
    for name in names:
        path = folder.path / name
        is_table = path.suffix == ".parquet"
        size = decoded_bytes(path, LARGEST_FILE_BYTES) if is_table else path.stat().st_size
        if size > LARGEST_FILE_BYTES:
            raise BadInput(f"{name} unpacks to more than {LARGEST_FILE_BYTES >> 20} MiB")
        total += size
        _require_total(total)


def _require_total(size_bytes: int) -> None:
    if size_bytes > LARGEST_BYTES:
        raise BadInput(f"it unpacks to more than {LARGEST_BYTES >> 30} GiB")
