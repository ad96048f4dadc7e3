"""Read-only SQL on the warehouse."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from k3repro.core.errors import BadInput, suggestion
from k3repro.warehouse.database import NO_DOWNLOADS, warehouse_path


@dataclass(frozen=True)
class Result:
    columns: list[str]
    rows: list[tuple[object, ...]]

    def as_dicts(self) -> list[dict[str, object]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def saved_queries() -> dict[str, str]:
    """SQL by name. The first line of each is a comment that describes it."""
    paths = sorted(Path(__file__).with_name("queries").glob("*.sql"))
    return {path.stem: path.read_text() for path in paths}


def query(home: Path, sql_or_name: str) -> Result:
    sql = sql_or_name.strip()
    if re.fullmatch(r"[\w-]*", sql):
        saved = saved_queries()
        if sql.casefold() not in saved:
            raise BadInput(f'"{sql}" is neither SQL nor a saved query; {suggestion(sql, saved)}')
        sql = saved[sql.casefold()]
    with reading(warehouse_path(home)) as db:
        try:
            relation = db.sql(sql)
            if relation is None:
                return Result([], [])
            # Projecting gives a repeated column a name of its own, so that JSON loses none.
            relation = relation.project("*")
            return Result(relation.columns, relation.fetchall())
        except duckdb.Error as error:
            raise BadInput(f"the query failed: {str(error).strip()}") from None


@contextmanager
def reading(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    with ExitStack() as stack:
        try:
            db = duckdb.connect(path, read_only=True, config=NO_DOWNLOADS)
        except duckdb.Error:
            # A client that holds the file for writing, as `duckdb` does by default, locks it.
            copy = shutil.copy(path, stack.enter_context(tempfile.TemporaryDirectory()))
            db = duckdb.connect(copy, read_only=True, config=NO_DOWNLOADS)
        yield stack.enter_context(db)
