"""`warehouse.duckdb`: built from the run folders, in a copy that then replaces it.

No writer ever opens the file itself, so a client that holds it open blocks nothing.
"""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import starmap
from pathlib import Path

import duckdb

from k3repro.core.errors import DamagedRun, StorageError
from k3repro.core.files import json_sha256, locked, remove_partials, replacing, write_atomically
from k3repro.core.records import RunRecord
from k3repro.warehouse.folder import RunFolder, failure_of, run_folders
from k3repro.warehouse.rows import Row
from k3repro.warehouse.saved import definitions
from k3repro.warehouse.tables import append, as_text, damaged_row, insert_runs

_Config = dict[str, str | bool | int | float | list[str]]

NO_DOWNLOADS: _Config = {"autoinstall_known_extensions": False}

_WRITING: _Config = {
    **NO_DOWNLOADS,
    # DuckDB 1.x cannot open the default format of 2.0.
    "storage_compatibility_version": "v1.0.0",
    # Each file is read once, and more threads only contend for such small ones.
    "enable_external_file_cache": False,
    "threads": 1,
    "async_threads": 0,
    "memory_limit": "1GB",
}
_WAITING = "Waiting for another writer of the warehouse"
_SQL = [
    *((Path(__file__).parent / name).read_text() for name in ("schema.sql", "views.sql")),
    *definitions(),
]


class Derived:
    """Rows that take more than storage to make, such as verdicts. This one gives none."""

    run_stamp = ""
    """When it changes, every run's rows are made again."""
    home_stamp = ""

    def run_rows(self, run: RunRecord) -> dict[str, list[Row]]:
        return {}

    def home_rows(self, db: duckdb.DuckDBPyConnection) -> dict[str, list[Row]]:
        """For the tables of the `home` schema, which are filled afresh on any change."""
        return {}


@dataclass
class Contents:
    """What the file holds. It is kept beside the file, which a client may have locked."""

    schema: str = json_sha256(_SQL)
    file: list[int] = field(default_factory=list)
    runs: dict[str, list[int]] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)
    run_stamp: str = ""
    home_stamp: str = ""


def warehouse_path(home: Path) -> Path:
    return home / "warehouse.duckdb"


def update(home: Path, *, from_scratch: bool = False, derived: Derived | None = None) -> Contents:
    """Bring the warehouse up to date with the run folders. A damaged one is left out and named."""
    path = warehouse_path(home)
    with _storing(path), locked(home / ".warehouse.lock", _WAITING):
        remove_partials(home, ".*")
        return _update(
            home, path, Contents() if from_scratch else _held(path), derived or Derived()
        )


@contextlib.contextmanager
def stand_in(home: Path, derived: Derived) -> Iterator[tuple[Path, Contents]]:
    """An up-to-date warehouse of a home that cannot be written: its own, or a temporary one."""
    with tempfile.TemporaryDirectory(prefix="k3repro-warehouse-") as folder:
        own, path = warehouse_path(home), warehouse_path(Path(folder))
        with _storing(path):
            contents = _update(home, path, _held(own), derived)
        yield path if path.exists() else own, contents


def why_unstorable(folder: RunFolder, derived: Derived) -> str | None:
    """Found by storing the run alone, in memory."""
    try:
        folder.read()
        with duckdb.connect(config={**NO_DOWNLOADS, "threads": 1}) as db:
            db.execute(_SQL[0])
            return insert_runs(db, [folder], derived.run_rows).get(folder.run_id)
    except DamagedRun as error:
        return str(error)
    except Exception as error:
        _raise_if_interrupted(error)
        return str(folder.damaged(failure_of(error)))


@contextlib.contextmanager
def _storing(path: Path) -> Iterator[None]:
    """Whatever fails here, the caller's own work, such as a run, can go on."""
    try:
        yield
    except Exception as error:
        _raise_if_interrupted(error)
        cause = error.strerror if isinstance(error, OSError) else str(error).partition("\n")[0]
        raise StorageError(
            f"{path} could not be updated: {cause}. It and the run folders are as they were; "
            "when the cause is gone, run `k3repro rebuild`"
        ) from error


def _raise_if_interrupted(error: Exception) -> None:
    """DuckDB swallows what a signal's handler raises, and has no type of its own for that."""
    if type(error) is RuntimeError and error.args == ("Query interrupted",):
        raise KeyboardInterrupt from None


def _update(home: Path, path: Path, held: Contents, derived: Derived) -> Contents:
    """`held` is what the home's own file holds. Nothing is written if that is up to date."""
    if held.run_stamp != derived.run_stamp:
        held = Contents()
    folders = {folder.run_id: folder for folder in run_folders(home)}
    states = {run_id: _run_state(folder) for run_id, folder in folders.items()}
    stale = {name for name in states.keys() | held.runs if states.get(name) != held.runs.get(name)}
    # A damaged run is looked at again each time: it may have been mended.
    stale |= {n for n in held.damaged.keys() - stale if not why_unstorable(folders[n], derived)}
    if held.file and not stale and held.home_stamp == derived.home_stamp:
        return held
    fresh = [folders[run_id] for run_id in sorted(stale & folders.keys())]
    start = warehouse_path(home) if held.file else None
    replace_file = partial(_replace_file, path, start, stale & held.runs.keys(), fresh, derived)
    try:
        damaged = replace_file({})
    except OSError:
        raise
    except Exception as error:
        _raise_if_interrupted(error)
        # Runs are stored many at a time, which does not show whose value was refused.
        causes = {folder.run_id: why_unstorable(folder, derived) for folder in fresh}
        if not (unstorable := {name: why for name, why in causes.items() if why}):
            raise
        damaged = replace_file(unstorable)
    contents = Contents(
        file=_file_state(path),
        runs=states,
        damaged={name: why for name, why in held.damaged.items() if name not in stale} | damaged,
        run_stamp=derived.run_stamp,
        home_stamp=derived.home_stamp,
    )
    write_atomically(_contents_path(path), json.dumps(asdict(contents)).encode())
    return contents


def _contents_path(path: Path) -> Path:
    return path.with_name(".warehouse.json")


def _held(path: Path) -> Contents:
    """Nothing, unless the file is the very one that was written, with today's schema."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        held = Contents(**json.loads(_contents_path(path).read_bytes()))
        if held.schema == Contents.schema and held.file == _file_state(path):
            return held
    return Contents()


def _file_state(path: Path) -> list[int]:
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def _run_state(folder: RunFolder) -> list[int]:
    return _file_state(folder.record_path) + _file_state(folder.manifest_path)


def _replace_file(
    path: Path,
    start: Path | None,
    stale: set[str],
    fresh: list[RunFolder],
    derived: Derived,
    unstorable: dict[str, str],
) -> dict[str, str]:
    with replacing(path) as copy:
        if start:
            shutil.copyfile(start, copy)
        try:
            with duckdb.connect(copy, config=_WRITING) as db:
                if start:
                    _delete(db, stale)
                else:
                    db.execute("\n".join(_SQL))
                storable = [folder for folder in fresh if folder.run_id not in unstorable]
                damaged = insert_runs(db, storable, derived.run_rows)
                append(db, "store", {"damaged_runs": [*starmap(damaged_row, unstorable.items())]})
                append(db, "home", derived.home_rows(db))
                # Closing would do this too, but would keep quiet about a full disk.
                db.execute("CHECKPOINT")
        finally:
            _log_of(copy).unlink(missing_ok=True)
        # A client's unsaved changes to the old file would make the new one unopenable.
        _log_of(path).unlink(missing_ok=True)
    return damaged | unstorable


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


def _delete(db: duckdb.DuckDBPyConnection, run_ids: set[str]) -> None:
    tables = db.execute("SELECT schema_name, table_name FROM duckdb_tables()").fetchall()
    for schema, table in tables:
        if schema == "home":
            db.execute(f"DELETE FROM home.{table}")
        elif run_ids:
            sql = f"DELETE FROM store.{table} WHERE run_id IN (SELECT unnest(?::VARCHAR[]))"
            db.execute(sql, [[*map(as_text, run_ids)]])
