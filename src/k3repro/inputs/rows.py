"""Rows from CSV, JSONL or a JSON list, as people and spreadsheets save them.

Not by pandas or DuckDB: neither tells a row's line, and both give a JSON column one type.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from k3repro.core.errors import BadInput
from k3repro.inputs.saved_text import LARGEST_BYTES

MOST_ROWS = 100_000
# With those that hold nothing, or the header again. Blank lines are not counted.
_MOST_ROWS_READ = 3 * MOST_ROWS
_MOST_TITLE_LINES = 30
_DELIMITERS = ",;\t|"
_FENCES = re.compile(r"\A```\w*\n(.*)^```\s*\Z", re.DOTALL | re.MULTILINE)
_JSON_START = re.compile(r'(?:\s++|(?:#|//).*\n)*+(\{\s*"|\[\s*[\[{"\]])')
_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff\x1a]++|(?:#|//).*)*+")


@dataclass(frozen=True)
class Row:
    where: str
    """`file:line`."""
    cells: dict[str, object]
    """By `column_name`. An empty cell is left out."""


@dataclass(frozen=True)
class ParsedTable:
    rows: list[Row]
    delimiter: str | None
    """None for JSON."""


@lru_cache(maxsize=1024)
def column_name(header: str) -> str:
    """`ContextTokens`, `Context tokens` and `context-tokens` are all `context_tokens`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def is_json(text: str) -> bool:
    return bool(_JSON_START.match(text))


def parse_table(
    path: Path, text: str, is_header: Callable[[Sequence[str]], bool], expected: str
) -> ParsedTable:
    """`is_header` tells a CSV's header from the titles above it, and `expected` describes it."""
    delimiter, text = None, _FENCES.sub(r"\n\1", text)
    if is_json(text):
        found = _json_rows(path, text)
    else:
        delimiter, header_line = _find_header(path, text, is_header, expected)
        found = _csv_rows(path, text, delimiter, header_line)
    rows: list[Row] = []
    for count, row in enumerate(found):
        if (row.cells and len(rows) == MOST_ROWS) or count == _MOST_ROWS_READ:
            raise BadInput(f"{row.where}: more than the limit of {MOST_ROWS:,} rows; use a part")
        if row.cells:
            rows.append(row)
    if not rows:
        raise BadInput(f"{path}: it has no rows; expected {expected}")
    return ParsedTable(rows, delimiter)


def json_values(path: Path, text: str) -> Iterator[tuple[str, object]]:
    """Each value of JSONL or of one list, with its `file:line`."""
    decoder, start = json.JSONDecoder(strict=False), _JSON_START.match(text)
    position, line, counted = 0, 1, 0
    if start and start[1][0] == "[":
        position, text = start.start(1) + 1, text.rstrip().removesuffix("]")
    while (gap := _BETWEEN_VALUES.match(text, position)) and gap.end() < len(text):
        line, counted = line + text.count("\n", counted, gap.end()), gap.end()
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep or too long")
            raise BadInput(f"{path}:{line}: not valid JSON ({cause}); mend or remove it") from None
        yield f"{path}:{line}", value


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    for where, value in json_values(path, text):
        if not isinstance(value, dict):
            raise BadInput(f'{where}: expected an object, such as {{"name": 1}}')
        yield _row(where, list(map(column_name, value)), list(value.values()))


def _find_header(
    path: Path, text: str, is_header: Callable[[Sequence[str]], bool], expected: str
) -> tuple[str, int]:
    for index, line in enumerate(text.split("\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES]):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line[:65_536]], delimiter=delimiter, skipinitialspace=True))
            if is_header([column_name(cell) for cell in cells]):
                return delimiter, index
    raise BadInput(f"{path}: no header in its first {_MOST_TITLE_LINES} lines; expected {expected}")


def _csv_rows(path: Path, text: str, delimiter: str, header_line: int) -> Iterator[Row]:
    records = _records(text.split("\n", header_line)[-1].rstrip("\x1a"), delimiter)
    names = [column_name(cell) for cell in next(records)[1]]
    for line, cells in records:
        where = f"{path}:{header_line + line}"
        if "".join(cells[len(names) :]).strip():
            raise BadInput(
                f"{where}: it has {len(cells)} cells and the header {len(names)}; "
                f"quote a value that holds {delimiter!r}"
            )
        row = _row(where, names, cells)
        # Files that were joined have their header more than once.
        is_header = all(column_name(str(cell)) == name for name, cell in row.cells.items())
        yield Row(where, {}) if is_header else row


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the line on which it begins. Any number of empty lines is passed in one step."""
    csv.field_size_limit(LARGEST_BYTES)
    body, empty = io.StringIO(text), re.compile(rf"[\s{delimiter}]*")
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    skipped = 0
    while (gap := empty.match(text, body.tell())) and gap.end() < len(text):
        if lines := gap[0].count("\n"):
            skipped += lines
            body.seek(gap.start() + gap[0].rindex("\n") + 1)
        yield skipped + reader.line_num + 1, next(reader)


def _row(where: str, names: Sequence[str], values: Sequence[object]) -> Row:
    cells: dict[str, object] = {}
    for name, value in zip(names, values, strict=False):
        value = value.strip() if isinstance(value, str) else value
        if not name or value in (None, ""):
            continue
        if name in cells and cells[name] != value:
            raise BadInput(f'{where}: two columns are called "{name}"; rename or remove one')
        cells[name] = value
    return Row(where, cells)
