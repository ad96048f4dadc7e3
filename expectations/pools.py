"""Which subjects a suite may validate as one frame, and what it then expects of that frame.

An expectation takes as long on one row as on thousands, and a run has over a hundred cells. A pool
passes only if each of its subjects would pass alone. If it fails, that says nothing about any.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from k3repro.expectations.frames import GateSubject

Expectation = dict[str, Any]

OWNER = "k3repro_subject"
"""A column of a pool's frame: the place in the pool of the subject that a row came from."""
_OWN_ROWS = "k3repro_rows"
_BETWEEN = "expect_column_values_to_be_between"
_ROW_BY_ROW = (
    _BETWEEN,
    "expect_column_pair_values_to_be_equal",
    "expect_column_pair_values_a_to_be_greater_than_b",
)


def pools(
    expectations: Sequence[Expectation], frame: str, subjects: Mapping[int, GateSubject]
) -> Iterable[list[int]]:
    """The numbers of the subjects that have the frame, in groups."""
    can_pool = all(map(pooled, expectations))
    written, ceilings = json.dumps(expectations), _ceilings(expectations)
    found: dict[object, list[int]] = defaultdict(list)
    for number, subject in subjects.items():
        if (rows := subject.frames.get(frame)) is None:
            continue
        terms = (*subject.conditions.items(), *subject.parameters.items())
        alike = tuple(
            (name, name in ceilings or value)
            for name, value in terms
            if json.dumps(name) in written
        )
        found[alike if can_pool and not rows.empty else number].append(number)
    return found.values()


def pooled(expectation: Expectation) -> Expectation | None:
    """What holds for a pool only if this holds for each of its subjects. None if nothing does."""
    kind, kwargs = expectation["type"], expectation["kwargs"]
    if kind in _ROW_BY_ROW and "mostly" not in kwargs:
        return expectation
    if kind == "expect_table_row_count_to_equal" and kwargs.keys() == {"value"}:
        bounds = {"column": _OWN_ROWS, "min_value": kwargs["value"], "max_value": kwargs["value"]}
        return expectation | {"type": _BETWEEN, "kwargs": bounds}
    if kind == "expect_column_values_to_be_unique" and kwargs.keys() == {"column"}:
        columns = {"column_list": [OWNER, kwargs["column"]]}
        return expectation | {"type": "expect_compound_columns_to_be_unique", "kwargs": columns}
    return None


def joined(
    expectations: Sequence[Expectation], frame: str, pool: Sequence[GateSubject]
) -> GateSubject:
    """One subject with all of their rows, held to the lowest of their ceilings."""
    sizes = [len(subject.frames[frame]) for subject in pool]
    rows = pd.concat([subject.frames[frame] for subject in pool], ignore_index=True)
    rows[OWNER], rows[_OWN_ROWS] = np.repeat(range(len(pool)), sizes), np.repeat(sizes, sizes)
    lowest = {
        name: min(subject.parameters[name] for subject in pool)
        for name in _ceilings(expectations) & pool[0].parameters.keys()
    }
    return replace(pool[0], frames={frame: rows}, parameters={**pool[0].parameters, **lowest})


def _ceilings(expectations: Sequence[Expectation]) -> set[str]:
    """The parameters that are only ever an upper bound."""
    uses = [
        (value["$PARAMETER"], (item["type"], key) == (_BETWEEN, "max_value"))
        for item in expectations
        for key, value in item["kwargs"].items()
        if isinstance(value, dict) and "$PARAMETER" in value
    ]
    return {name for name, _ in uses} - {name for name, is_ceiling in uses if not is_ceiling}
