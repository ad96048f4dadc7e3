"""`warehouse.duckdb`: built from the run folders, in a copy that then replaces it.

No writer ever opens the file itself, so a client that holds it open blocks nothing.
"""

import contextlib
import json
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

import duckdb

from k3repro.core.errors import DamagedRun, StorageError
from k3repro.core.files import json_sha256, locked, remove_partials, replacing, write_atomically
from k3repro.core.records import RunRecord
from k3repro.warehouse.filling import append, insert_runs
from k3repro.warehouse.folder import RunFolder, run_folders
from k3repro.warehouse.rows import Row
from k3repro.warehouse.saved import definitions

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
    path, derived = warehouse_path(home), derived or Derived()
    try:
        with locked(home / ".warehouse.lock", "Waiting for another writer of the warehouse"):
            remove_partials(home, ".*")
            held = _held(path)
            if from_scratch or held.run_stamp != derived.run_stamp:
                held = Contents()
            folders = {folder.run_id: folder for folder in run_folders(home)}
            states = {run_id: _run_state(folder) for run_id, folder in folders.items()}
            # A damaged run is looked at again each time: it may have been mended.
            mended = {run_id for run_id in held.damaged.keys() & folders if _reads(folders[run_id])}
            stale = mended | {
                run_id
                for run_id in states.keys() | held.runs.keys()
                if states.get(run_id) != held.runs.get(run_id)
            }
            if held.file and not stale and held.home_stamp == derived.home_stamp:
                return held
            damaged = {name: why for name, why in held.damaged.items() if name not in stale}
            fresh = [folders[run_id] for run_id in sorted(stale & folders.keys())]
            damaged |= _replace_file(
                path, bool(held.file), stale & held.runs.keys(), fresh, derived
            )
            contents = Contents(
                file=_file_state(path),
                runs=states,
                damaged=damaged,
                run_stamp=derived.run_stamp,
                home_stamp=derived.home_stamp,
            )
            write_atomically(_contents_path(path), json.dumps(asdict(contents)).encode())
            return contents
    except (OSError, duckdb.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).partition("\n")[0]
        raise StorageError(
            f"{path} could not be updated: {cause}. It and the run folders are as they were; "
            "when the cause is gone, run `k3repro rebuild`"
        ) from error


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


def _reads(folder: RunFolder) -> bool:
    try:
        folder.read()
    except DamagedRun:
        return False
    return True


def _replace_file(
    path: Path, keep: bool, stale: set[str], fresh: list[RunFolder], derived: Derived
) -> dict[str, str]:
    with replacing(path) as partial:
        if keep:
            shutil.copyfile(path, partial)
        try:
            with duckdb.connect(partial, config=_WRITING) as db:
                if keep:
                    _delete(db, stale)
                else:
                    db.execute("\n".join(_SQL))
                damaged = insert_runs(db, fresh, derived.run_rows)
                append(db, "home", derived.home_rows(db))
                # Closing would do this too, but would keep quiet about a full disk.
                db.execute("CHECKPOINT")
        finally:
            _log_of(partial).unlink(missing_ok=True)
        # A client's unsaved changes to the old file would make the new one unopenable.
        _log_of(path).unlink(missing_ok=True)
    return damaged


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


def _delete(db: duckdb.DuckDBPyConnection, run_ids: set[str]) -> None:
    tables = db.execute("SELECT schema_name, table_name FROM duckdb_tables()").fetchall()
    for schema, table in tables:
        if schema == "home":
            db.execute(f"DELETE FROM home.{table}")
        elif run_ids:
            sql = f"DELETE FROM store.{table} WHERE run_id IN (SELECT unnest(?::VARCHAR[]))"
            db.execute(sql, [[*run_ids]])
