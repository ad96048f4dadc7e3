"""A table's numbers, with whichever decimal mark and grouping its spreadsheet wrote."""

import re
from collections.abc import Sequence
from decimal import Decimal

from k3repro.core.errors import BadInput
from k3repro.inputs.rows import ParsedTable, Row

_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN_WITH = {
    mark: re.compile(
        rf"[+-]?(?=[.,]?\d)(\d{{0,30}}|[1-9]\d{{0,2}}([{group}]\d{{3}}){{1,9}})([{mark}]\d{{0,30}})?"
        r"([eE][+-]?\d{1,2})?"
    )
    for mark, group in (".,", ",.")
}


class Numbers:
    """Reads these columns. A number such as 1,024 means what the others show that it must."""

    def __init__(self, table: ParsedTable, columns: Sequence[str]) -> None:
        cells = {
            _plain(cell)
            for row in table.rows
            for column in columns
            if isinstance(cell := row.cells.get(column), str)
        }
        shown = {marks[0] for cell in cells if len(marks := _possible_marks(cell)) == 1}
        if not shown and table.delimiter in (",", None):
            shown = {"."}
        self._mark = shown.pop() if len(shown) == 1 else None

    def decimal(self, row: Row, column: str) -> Decimal:
        return self._read(row, column, whole=False)

    def whole(self, row: Row, column: str) -> int:
        value = self._read(row, column, whole=True)
        if value != value.to_integral_value():
            raise BadInput(
                f"{row.where}: {column}: expected a whole number, got {shown(row, column)}"
            )
        return int(value)

    def _read(self, row: Row, column: str, whole: bool) -> Decimal:
        cell = row.cells.get(column)
        text = _plain(str(cell))
        marks = _possible_marks(text)
        if not marks:
            raise BadInput(f"{row.where}: {column}: expected a number, got {shown(row, column)}")
        mark = marks[0]
        if isinstance(cell, str) and _EITHER_WAY.fullmatch(text):
            if self._mark:
                mark = self._mark
            elif whole and not text.endswith("000"):
                mark = "." if "," in text else ","
            else:
                raise BadInput(
                    f"{row.where}: {column}: {text} may have a decimal mark or a thousands "
                    "separator; save it with no separator, or with another number of decimals"
                )
        return Decimal(text.replace("," if mark == "." else ".", "").replace(",", "."))


def is_number(cell: object) -> bool:
    return bool(_possible_marks(_plain(str(cell))))


def shown(row: Row, column: str) -> str:
    """A cell, for a message."""
    return f'"{str(row.cells[column])[:40]}"' if column in row.cells else "nothing"


def _plain(text: str) -> str:
    return _GROUPING_SPACE.sub("", text).removeprefix("'")


def _possible_marks(text: str) -> list[str]:
    return [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(text)]
