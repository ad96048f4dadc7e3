"""The files of a run's bundle. Logs stay behind: nobody can know all that is in them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from k3repro.analysis.bundles.pinned_recipe import (
    CUDA_LOCK,
    LOCK,
    RECIPE,
    REFERENCE,
    repeat_files,
    repeatable_recipe,
)
from k3repro.analysis.bundles.scrubbing import Scrubber
from k3repro.analysis.bundles.shareable import scrubber_for, shareable
from k3repro.core.records import AS_STORED, RunRecord
from k3repro.core.reference import Reference, read_reference
from k3repro.core.secrets import redact_json
from k3repro.core.stored_secrets import stored_credentials, values_of
from k3repro.warehouse.folder import RunFolder

_TEXT_COLUMNS = ("error", "expected", "answer", "text")


def required_names(run: RunRecord) -> list[str]:
    folder = RunFolder(Path())
    return [str(path) for path in (folder.record_path, *chain(*folder.data_paths(run).values()))]


def optional_names(run: RunRecord) -> list[str]:
    infos = (str(RunFolder(Path()).server_info_path(launch)) for launch in run.launches)
    return [*infos, REFERENCE, RECIPE, LOCK, CUDA_LOCK] if run.origin == "measured" else []


def bundle_files(folder: RunFolder, run: RunRecord) -> Iterator[tuple[str, bytes]]:
    """In the order of their names. A run that came in a bundle is passed on as it came."""
    names = {*required_names(run), *(n for n in optional_names(run) if (folder.path / n).exists())}
    stored = RunRecord.model_validate_json(folder.record_path.read_bytes(), context=AS_STORED)
    known = values_of(stored_credentials(stored.recipe))
    if run.shared:
        yield from ((name, _passed_on(folder, name, run, stored, known)) for name in sorted(names))
        return
    infos = [folder.path / name for name in names if name.startswith("server_info/")]
    infos += filter(Path.exists, [folder.progress_log])  # It names every node.
    scrubber = scrubber_for(run, (path.read_text(errors="replace") for path in infos), known)
    shared = shareable(run, scrubber)
    made = repeat_files(run, shared) if run.origin == "measured" else {}
    made[folder.record_path.name] = shared.model_dump_json(indent=1)
    for name in sorted(names | made.keys()):
        yield name, made[name].encode() if name in made else _scrubbed(folder.path / name, scrubber)


def _passed_on(
    folder: RunFolder, name: str, run: RunRecord, stored: RunRecord, known: set[str]
) -> bytes:
    """As it came, less any credential that an earlier release let into the bundle."""
    data = (folder.path / name).read_bytes()
    if name == RECIPE and run.recipe != stored.recipe:
        return repeatable_recipe(run).encode()
    if name == folder.record_path.name and run.model_dump_json() != stored.model_dump_json():
        return run.model_dump_json(indent=1).encode()
    if name.startswith("server_info/"):
        with suppress(ValueError, RecursionError):  # Nothing has checked that it is JSON.
            info = json.loads(data)
            if (after := redact_json(info, known)) != info:
                return json.dumps(after, indent=1).encode()
    return data


def _scrubbed(path: Path, scrubber: Scrubber) -> bytes:
    if path.suffix == ".parquet":
        return _parquet(path, scrubber)
    if path.name == REFERENCE:
        return _reference(path, scrubber)
    return json.dumps(scrubber.json(json.loads(path.read_bytes())), indent=1).encode()


def _parquet(path: Path, scrubber: Scrubber) -> bytes:
    table = before = pq.ParquetFile(path).read()
    for index, field in enumerate(table.schema):
        if field.name in _TEXT_COLUMNS:
            texts = table[index].to_pylist()
            scrubbed = [text and scrubber.text(text) for text in texts]
            if scrubbed != texts:
                table = table.set_column(index, field, pa.array(scrubbed, field.type))
    if table is before:
        return path.read_bytes()
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd")
    return bytes(buffer.getvalue().to_pybytes())


def _reference(path: Path, scrubber: Scrubber) -> bytes:
    reference = read_reference(path)
    about = reference.model_dump(mode="json", include={"model", "method", "setup", "noise"})
    scrubbed = {key: scrubber.json(value) for key, value in about.items()}
    if scrubbed == about:
        return path.read_bytes()
    reference = Reference.model_validate(dict(reference) | scrubbed)
    sealed = reference.model_copy(update={"sha256": reference.content_sha256()})
    return sealed.model_dump_json().encode()
