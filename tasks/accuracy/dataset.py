"""Questions with known answers: GSM8K, or the user's own."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from k3repro.core.check_specs import GENERATED_DATASET
from k3repro.core.errors import BadInput, DownloadError
from k3repro.core.workloads import Corpus
from k3repro.environments.loading.catalog import ROOT, expand_home
from k3repro.inputs.numbers import Numbers, is_number
from k3repro.inputs.rows import ParsedTable, Row, parse_table
from k3repro.inputs.saved_text import decode, read_bytes
from k3repro.tasks.accuracy.marking import CURRENCIES, MARK, plain_number, plain_text
from k3repro.tasks.traffic.corpus import fetch_corpus

_QUESTION_KEYS = ("question", "problem", "prompt", "input", "query")
_ANSWER_KEYS = ("answer", "final_answer", "target", "expected", "ground_truth", "label", "output")
_EXPECTED = 'a "question" and an "answer" in each row'
_CALCULATOR_NOTE = re.compile(r"<<[^<>=\n]*=[^<>\n]*>>")
_UNIT = re.compile(rf"\s?[{CURRENCIES}%]\s?")
_FINAL = "answer"


@dataclass(frozen=True)
class Problem:
    number: int
    """Its place among the file's rows, from 0."""
    question: str
    solution: str
    """As an example shows it, ending in the mark and the final answer."""
    expected: str
    is_numeric: bool


@dataclass(frozen=True)
class Dataset:
    name: str
    path: Path
    problems: list[Problem]


def pinned_gsm8k() -> Corpus:
    return _pinned("gsm8k")


def _pinned(name: str) -> Corpus:
    return Corpus(**YAML(typ="safe").load(ROOT / "datasets" / f"{name}.yaml"))


def load_dataset(source: str) -> Dataset:
    """`gsm8k`, which is downloaded once, `generated-sums`, or a path."""
    is_generated = source.casefold() == GENERATED_DATASET
    pin = _pinned(GENERATED_DATASET) if is_generated else pinned_gsm8k()
    path = _fetch(pin) if source.casefold() == pin.name else expand_home(source)
    if not path.exists():
        raise BadInput(f"there is no file {path}; a dataset is {pin.name}, or a JSONL or CSV file")
    data = read_bytes(path)
    name = pin.name if hashlib.sha256(data).hexdigest() == pin.sha256 else path.name
    table = parse_table(path, decode(path, data), _is_header, _EXPECTED)
    return Dataset(name, path, _problems(table))


def _fetch(pin: Corpus) -> Path:
    try:
        return fetch_corpus(pin)
    except (BadInput, DownloadError) as error:
        raise type(error)(str(error).replace("corpus.path", "checks.accuracy.dataset")) from None


def _is_header(names: Sequence[str]) -> bool:
    return all(any(key in names for key in keys) for keys in (_QUESTION_KEYS, _ANSWER_KEYS))


def _problems(table: ParsedTable) -> list[Problem]:
    """Each question once, or one could be both an example and scored."""
    questions = [_cell(row, _QUESTION_KEYS) for row in table.rows]
    answers = [_cell(row, _ANSWER_KEYS).rpartition(MARK) for row in table.rows]
    finals = [
        Row(row.where, {_FINAL: _UNIT.sub("", final.strip()).replace("\u2212", "-")})
        for row, (_, _, final) in zip(table.rows, answers, strict=True)
    ]
    numbers = Numbers(ParsedTable(finals, table.delimiter), [_FINAL])
    problems: dict[str, Problem] = {}
    for number, (question, answer, row) in enumerate(zip(questions, answers, finals, strict=True)):
        working, final = _CALCULATOR_NOTE.sub("", answer[0]), answer[2].strip()
        if not final or "\n" in final:
            raise BadInput(
                f'{row.where}: the final answer must be one line, alone or after "{MARK}"'
            )
        if is_numeric := is_number(row.cells[_FINAL]):
            final = plain_number(numbers.decimal(row, _FINAL))
        expected = final if is_numeric else plain_text(final)
        problem = Problem(number, question, f"{working}{MARK} {final}", expected, is_numeric)
        if problems.setdefault(question, problem).expected != expected:
            raise BadInput(f"{row.where}: an earlier row has another answer to this; remove one")
    return list(problems.values())


def _cell(row: Row, keys: Sequence[str]) -> str:
    cell = next((row.cells[key] for key in keys if key in row.cells), None)
    if not isinstance(cell, str | int | float):
        raise BadInput(
            f"{row.where}: expected one {keys[0]}, as text or a number, under one of "
            f"{', '.join(keys)}; mend or remove the row"
        )
    # A JSON number has no thousands separator, and a fourth decimal keeps it from seeming to.
    if isinstance(cell, float) and re.fullmatch(r"-?\d+\.\d{3}", str(cell)):
        return f"{cell}0"
    return str(cell).encode(errors="replace").decode()
