"""Reading run folders into the warehouse's tables."""

import gc
import glob
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa

from k3repro.core.errors import DamagedRun
from k3repro.core.records import RunRecord
from k3repro.warehouse.folder import RunFolder
from k3repro.warehouse.rows import Row, table_rows

# Smaller batches leave DuckDB part-filled row groups to write again. Larger ones only take memory.
_RUNS_IN_A_BATCH = 250

Tables = dict[str, list[Row]]


@dataclass
class _Batch:
    rows: Tables = field(default_factory=lambda: defaultdict(list))
    files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


def insert_runs(
    db: duckdb.DuckDBPyConnection, folders: list[RunFolder], more: Callable[[RunRecord], Tables]
) -> dict[str, str]:
    """The damaged ones are returned, with why."""
    damaged: dict[str, str] = {}
    # DuckDB reads one batch's Parquet files while Python reads the next one's records.
    with _without_collector(), ThreadPoolExecutor() as threads:
        copying: list[Future[None]] = []
        for start in range(0, len(folders), _RUNS_IN_A_BATCH):
            end = start + _RUNS_IN_A_BATCH
            if upcoming := folders[end : end + _RUNS_IN_A_BATCH]:
                threads.submit(_read_ahead, db.cursor(), upcoming)
            batch = _read(folders[start:end], more, damaged)
            append(db, "store", batch.rows)
            for copy in copying:
                copy.result()
            files = [(table, patterns) for table, patterns in batch.files.items() if patterns]
            copying = [threads.submit(_copy, db.cursor(), *each) for each in files]
        for copy in copying:
            copy.result()
    return damaged


def damaged_row(run_id: str, reason: str) -> Row:
    return {"run_id": as_text(run_id), "reason": as_text(reason)}


def as_text(name: str) -> str:
    """A folder's name may be any bytes, and DuckDB takes only UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def append(db: duckdb.DuckDBPyConnection, schema: str, tables: Tables) -> None:
    for table, rows in tables.items():
        if rows:
            columns = db.table(f"{schema}.{table}").limit(0).to_arrow_table().schema
            batch = pa.Table.from_struct_array(pa.array(rows, pa.struct(columns)))
            db.from_arrow(batch).insert_into(f"{schema}.{table}")


@contextmanager
def _without_collector() -> Iterator[None]:
    """Records hold no cycles, and looking for some among millions of rows is slow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _read(
    folders: list[RunFolder], more: Callable[[RunRecord], Tables], damaged: dict[str, str]
) -> _Batch:
    batch = _Batch()
    for folder in folders:
        try:
            record = folder.read(quickly=True)
        except DamagedRun as error:
            damaged[folder.run_id] = str(error)
            batch.rows["damaged_runs"].append(damaged_row(folder.run_id, str(error)))
            continue
        root = glob.escape(str(folder.path))
        for table, names in folder.quickest_names(record).items():
            batch.files[table] += (f"{root}/{glob.escape(name)}" for name in names)
        for table, rows in (table_rows(record) | more(record)).items():
            batch.rows[table] += rows
    return batch


def _read_ahead(cursor: duckdb.DuckDBPyConnection, folders: list[RunFolder]) -> None:
    """Into the page cache, by DuckDB, which unlike a Python loop does not wait for the GIL."""
    roots = [glob.escape(str(folder.path)) for folder in folders]
    patterns = [f"{root}/{name}" for root in roots for name in ("*.json", "packed/*.parquet")]
    with cursor, suppress(duckdb.Error):
        cursor.execute("SELECT sum(octet_length(content)) FROM read_blob($1)", [patterns])


def _copy(cursor: duckdb.DuckDBPyConnection, table: str, patterns: list[str]) -> None:
    insert = f"INSERT INTO store.{table} BY NAME SELECT"
    source = "FROM read_parquet($1, union_by_name = $2, hive_partitioning = false)"
    with cursor:
        columns = ", ".join(f'"{name}"' for name in cursor.table(f"store.{table}").columns)
        try:
            cursor.execute(f"{insert} {columns} {source}", [patterns, False])
        except (duckdb.BinderException, duckdb.InvalidInputException):
            # A file of an earlier format lacks columns. Allowing for that opens each file twice.
            present = "COLUMNS(lambda c: c NOT LIKE 'chunk%')"
            cursor.execute(f"{insert} {present} {source}", [patterns, True])
