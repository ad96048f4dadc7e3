"""A check's rows as Parquet: one for each position, or for each question."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from k3repro.core.check_records import AnswerRecord, CheckRecord, PositionRecord
from k3repro.core.files import replacing

CheckRows = Sequence[PositionRecord] | Sequence[AnswerRecord]

_KEY = {"run_id": pa.string(), "arm": pa.string(), "launch": pa.int32(), "name": pa.string()}
_COLUMNS = {
    "check_positions": {
        "probe": pa.string(),
        "position": pa.int32(),
        "token_id": pa.int64(),
        "on_reference": pa.bool_(),
        "expected_logprob": pa.float64(),
        "expected_best_id": pa.int64(),
        "logprob": pa.float64(),
        "best_id": pa.int64(),
        "kl": pa.float64(),
        "logprob_error": pa.float64(),
        "shortfall": pa.float64(),
    },
    "answers": {
        "question": pa.int32(),
        "expected": pa.string(),
        "answer": pa.string(),
        "correct": pa.bool_(),
        "output_tokens": pa.int64(),
        "truncated": pa.bool_(),
        "text": pa.string(),
    },
}


def write_check_rows(path: Path, run_id: str, check: CheckRecord, rows: CheckRows) -> None:
    _write(path, _table(run_id, check, rows))


def write_positions(path: Path, checks: Sequence[tuple[CheckRecord, CheckRows]]) -> None:
    """Of several checks that belong to no run."""
    view = "check_positions"
    tables = [_table(None, check, rows) for check, rows in checks if check.rows_in == view]
    _write(path, pa.concat_tables([pa.schema(_KEY | _COLUMNS[view]).empty_table(), *tables]))


def _table(run_id: str | None, check: CheckRecord, rows: CheckRows) -> pa.Table:
    own = _COLUMNS[str(check.rows_in)]
    key = {"run_id": run_id, "arm": check.arm, "launch": check.launch, "name": check.name}
    columns = {name: [key[name]] * len(rows) for name in _KEY} | {
        name: [getattr(row, name) for row in rows] for name in own
    }
    return pa.table(columns, schema=pa.schema(_KEY | own))


def _write(path: Path, table: pa.Table) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        pq.write_table(table, file, compression="zstd")


def read_answers(path: Path) -> list[AnswerRecord]:
    rows = pq.ParquetFile(path).read().select([*_COLUMNS["answers"]]).to_pylist()
    return [AnswerRecord(**row) for row in rows]
