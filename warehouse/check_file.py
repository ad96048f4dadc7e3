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
    own = _COLUMNS[str(check.rows_in)]
    key = {"run_id": run_id, "arm": check.arm, "launch": check.launch, "name": check.name}
    columns = {name: [key[name]] * len(rows) for name in _KEY} | {
        name: [getattr(row, name) for row in rows] for name in own
    }
    with replacing(path) as partial, partial.open("wb") as file:
        pq.write_table(pa.table(columns, schema=pa.schema(_KEY | own)), file, compression="zstd")


def read_answers(path: Path) -> list[AnswerRecord]:
    rows = pq.ParquetFile(path).read().select([*_COLUMNS["answers"]]).to_pylist()
    return [AnswerRecord(**row) for row in rows]
