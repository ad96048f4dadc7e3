"""A user's SQL on the warehouse, whose tables it cannot change.

It is no sandbox: `COPY ... TO` writes a file, and scripts rely on that.
"""

import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

import duckdb

from k3repro.core.errors import BadInput, suggestion
from k3repro.warehouse.database import NO_DOWNLOADS, warehouse_path
from k3repro.warehouse.saved import parameters, saved_queries

if TYPE_CHECKING:
    import pandas as pd

_STOPPING_S = 2
_Rows = TypeVar("_Rows")
_Fetch = Callable[[duckdb.DuckDBPyRelation], _Rows]


@dataclass(frozen=True)
class QueryResult:
    columns: list[str]
    rows: list[tuple[object, ...]]

    def as_dicts(self) -> list[dict[str, object]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def query(
    home: Path,
    sql_or_name: str,
    given: Mapping[str, str] | None = None,
    *,
    warehouse: Path | None = None,
) -> QueryResult:
    """`given` holds its `$name` parameters. `warehouse` is a file in place of the home's own."""
    found = _answer(warehouse or warehouse_path(home), sql_or_name, given or {}, _rows)
    return found or QueryResult([], [])


def query_frame(warehouse: Path, sql_or_name: str, given: Mapping[str, object]) -> "pd.DataFrame":
    import pandas as pd  # The commands that only print rows start without it.

    found = _answer(warehouse, sql_or_name, given, lambda relation: relation.df())
    return pd.DataFrame() if found is None else found


def _rows(relation: duckdb.DuckDBPyRelation) -> QueryResult:
    return QueryResult(relation.columns, relation.fetchall())


def _answer(
    path: Path, sql_or_name: str, given: Mapping[str, object], fetch: _Fetch[_Rows]
) -> _Rows | None:
    """None if the statement is not one that returns rows."""
    sql, values = sql_or_name.strip(), dict(given)
    if re.fullmatch(r"[\w-]*", sql):
        saved, name = saved_queries(), sql.casefold().replace("-", "_")
        if name not in saved:
            raise BadInput(f'"{sql}" is neither SQL nor a saved query; {suggestion(sql, saved)}')
        sql, known = saved[name], parameters(saved[name])
        for key in sorted(values.keys() - known):
            remedy = suggestion(key, known) if known else "it takes none"
            raise BadInput(f'the query {name} has no parameter "{key}"; {remedy}')
        values = dict.fromkeys(known) | values
    try:
        return _Query(path, sql, values, fetch).result()
    except duckdb.Error as error:
        raise BadInput(f"the query failed: {str(error).strip()}") from None


class _Query(Generic[_Rows]):
    """It runs in a thread: on the main one, DuckDB sees a signal late or not at all."""

    def __init__(
        self, path: Path, sql: str, values: Mapping[str, object], fetch: _Fetch[_Rows]
    ) -> None:
        self._path, self._sql, self._values, self._fetch = path, sql, values, fetch
        self._db: duckdb.DuckDBPyConnection | None = None
        self._answer: Future[_Rows | None] = Future()

    def result(self) -> _Rows | None:
        thread = threading.Thread(target=self._work, daemon=True)
        try:
            thread.start()
            # The signal may reach one of DuckDB's threads, which does not end an endless wait.
            while not wait([self._answer], 0.1).done:
                pass
        except BaseException:
            self._stop()
            raise
        return self._answer.result()

    def _stop(self) -> None:
        """One that is deep in a single function hears nothing, and is left to the exit."""
        deadline = time.monotonic() + _STOPPING_S
        while not wait([self._answer], 0.02).done and time.monotonic() < deadline:
            if self._db:
                with suppress(duckdb.Error):
                    self._db.interrupt()

    def _work(self) -> None:
        try:
            with reading(self._path) as self._db:
                relation = self._db.sql(self._sql, params=self._values or None)
                # Projecting gives a repeated column a name of its own, so that JSON loses none.
                found = None if relation is None else self._fetch(relation.project("*"))
        except BaseException as error:
            self._answer.set_exception(error)
        else:
            self._answer.set_result(found)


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
