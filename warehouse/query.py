"""Read-only SQL on the warehouse."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from k3repro.core.errors import BadInput, suggestion
from k3repro.warehouse.database import NO_DOWNLOADS, warehouse_path
from k3repro.warehouse.saved import parameters
from k3repro.warehouse.saved import saved_queries as saved_queries


@dataclass(frozen=True)
class Result:
    columns: list[str]
    rows: list[tuple[object, ...]]

    def as_dicts(self) -> list[dict[str, object]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def query(home: Path, sql_or_name: str, given: Mapping[str, str] | None = None) -> Result:
    """`given` holds the values of the query's `$name` parameters."""
    sql = sql_or_name.strip()
    values: dict[str, str | None] = dict(given or {})
    if re.fullmatch(r"[\w-]*", sql):
        saved, name = saved_queries(), sql.casefold().replace("-", "_")
        if name not in saved:
            raise BadInput(f'"{sql}" is neither SQL nor a saved query; {suggestion(sql, saved)}')
        sql, known = saved[name], parameters(saved[name])
        for key in sorted(values.keys() - known):
            remedy = suggestion(key, known) if known else "it takes none"
            raise BadInput(f'the query {name} has no parameter "{key}"; {remedy}')
        values = dict.fromkeys(known) | values
    with reading(warehouse_path(home)) as db:
        try:
            relation = db.sql(sql, params=values or None)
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
