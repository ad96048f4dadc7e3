"""Running the suites, and closing the ways in which Great Expectations passes bad data.

Left alone, it passes an empty frame, a NaN and an empty suite, and it drops an expectation that
it cannot load with only a log line.
"""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from k3repro.core.imports import deferring, without_collecting
from k3repro.core.records import GateRecord
from k3repro.expectations.frames import FRAMES, GateSubject
from k3repro.expectations.pools import OWNER, joined, pooled, pools

# These two take a quarter of its import, for expectations that no shipped suite has.
with without_collecting(), deferring("scipy.stats", "altair"):
    import great_expectations as gx
    from great_expectations.core import ExpectationValidationResult
    from great_expectations.data_context.types.base import ProgressBarsConfig

SUITES = Path(__file__).with_name("suites")

_COLUMN_KEYS = ("column", "column_A", "column_B")
_SHOWN_VALUES = 3


@dataclass(frozen=True)
class _Suite:
    name: str
    frame: str
    expectations: list[dict[str, Any]]


def run_gates(subjects: Iterable[GateSubject], folder: Path = SUITES) -> list[GateRecord]:
    """Every suite on every subject that has its frame. A suite that is broken fails the run."""
    for name in ("great_expectations", "great_expectations.data_context.types.base"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("k3repro").add_dataframe_asset("frames")
    batches = asset.add_batch_definition_whole_dataframe("whole")

    suites, records = _load(folder)
    numbered = dict(enumerate(subjects))
    found: dict[int, list[GateRecord]] = {number: [] for number in numbered}
    for suite in suites:
        for pool in pools(suite.expectations, suite.frame, numbered):
            judged = _validate_pool(suite, [numbered[number] for number in pool], batches)
            for number, gates in zip(pool, judged, strict=True):
                found[number] += gates
    return records + [gate for gates in found.values() for gate in gates]


def _validate_pool(
    suite: _Suite, pool: Sequence[GateSubject], batches: Any
) -> list[list[GateRecord]]:
    """Each subject's records. One that a pool's failure points at is validated again, alone."""
    if len(pool) <= 1:
        return [_validate(suite, subject, batches)[0] for subject in pool]
    whole = joined(suite.expectations, suite.frame, pool)
    gates, bad_rows = _validate(suite, whole, batches, as_pool=True)
    if all(gate.outcome != "failed" for gate in gates):
        return [[gate.model_copy(update={"cell": one.cell}) for gate in gates] for one in pool]
    suspects = set(whole.frames[suite.frame][OWNER].iloc[bad_rows]) or set(range(len(pool)))
    others = [one for place, one in enumerate(pool) if place not in suspects]
    cleared = iter(_validate_pool(suite, others, batches))
    return [
        _validate(suite, one, batches)[0] if place in suspects else next(cleared)
        for place, one in enumerate(pool)
    ]


def _load(folder: Path) -> tuple[list[_Suite], list[GateRecord]]:
    suites, problems = [], {}
    paths = sorted(folder.glob("*.json"))
    if not paths:
        problems["suites"] = f"{folder} holds no suite"
    for path in paths:
        try:
            suites.append(_load_suite(path))
        except Exception as error:  # Great Expectations' own errors share no base class.
            problems[path.stem] = f"{path.name} cannot be loaded: {error}"
    return suites, [GateRecord(name=n, outcome="failed", reason=why) for n, why in problems.items()]


def _load_suite(path: Path) -> _Suite:
    written = json.loads(path.read_bytes())
    suite = _Suite(path.stem, written["meta"]["frame"], written["expectations"])
    loaded = _gx_suite(suite.name, suite.expectations).expectations
    if not loaded or len(loaded) != len(suite.expectations):
        raise ValueError(f"{len(loaded)} of its {len(suite.expectations)} expectations loaded")
    if suite.frame not in FRAMES:
        raise ValueError(f'there is no frame "{suite.frame}"')
    return suite


def _gx_suite(name: str, expectations: list[dict[str, Any]]) -> gx.ExpectationSuite:
    # Great Expectations changes the dictionaries that it is given.
    return gx.ExpectationSuite(name=name, expectations=json.loads(json.dumps(expectations)))


def _validate(
    suite: _Suite, subject: GateSubject, batches: Any, as_pool: bool = False
) -> tuple[list[GateRecord], list[int]]:
    """Its records, and for a pool the rows that broke an expectation."""
    gate = GateRecord(name=suite.name, cell=subject.cell, outcome="failed")
    try:
        applicable = [item for item in suite.expectations if _applies(item, subject)]
    except KeyError as error:
        return [gate.model_copy(update={"reason": f"there is no condition {error}"})], []
    if not applicable:
        unmet = suite.expectations[0]["meta"]["when"]
        reason = f"it applies only where {unmet} holds"
        return [gate.model_copy(update={"outcome": "skipped", "reason": reason})], []

    own = [pooled(item) or item for item in applicable] if as_pool else applicable
    expectations = [*_guards(applicable), *own]
    batch = batches.get_batch({"dataframe": subject.frames[suite.frame]})
    results = batch.validate(
        _gx_suite(suite.name, expectations),
        expectation_parameters=dict(subject.parameters),
        result_format="COMPLETE" if as_pool else "SUMMARY",
    ).results
    broken = [result for result in results if not result.success]
    if broken and as_pool:
        return [gate], [n for one in broken for n in one.result.get("unexpected_index_list", ())]
    if broken:
        return [gate.model_copy(update=_describe(result)) for result in broken], []
    outcome = "passed" if len(results) == len(expectations) else "failed"
    counts = {"observed": f"{len(results)} expectations met", "limit": str(len(expectations))}
    return [gate.model_copy(update={"outcome": outcome, **counts})], []


def _applies(expectation: dict[str, Any], subject: GateSubject) -> bool:
    condition = expectation.get("meta", {}).get("when")
    return condition is None or subject.conditions[condition]


def _guards(expectations: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    yield {
        "type": "expect_table_row_count_to_be_between",
        "description": "There is something to look at.",
        "kwargs": {"min_value": 1},
    }
    columns = {item["kwargs"].get(key) for item in expectations for key in _COLUMN_KEYS} - {None}
    for column in sorted(columns):
        yield {
            "type": "expect_column_values_to_not_be_null",
            "description": f"{column} is never missing or NaN.",
            "kwargs": {"column": column},
        }


def _describe(result: ExpectationValidationResult) -> dict[str, str | None]:
    config = result.expectation_config
    assert config is not None
    columns = ", ".join(config.kwargs[key] for key in _COLUMN_KEYS if key in config.kwargs)
    return {
        "expectation": f"{config.type}({columns})",
        "observed": _observed(result),
        "limit": _limit(config.type, config.kwargs),
        "reason": config.description,
    }


def _observed(result: ExpectationValidationResult) -> str:
    found = result.result
    if "observed_value" in found:
        return str(found["observed_value"])
    if "unexpected_count" not in found:
        errors = (item for item in (result.exception_info or {}).values() if item)
        messages = (dict(item).get("exception_message") for item in errors if hasattr(item, "keys"))
        return f"an error: {next(messages, 'it could not be evaluated')}"
    values = dict.fromkeys(map(_shown, found["partial_unexpected_list"]))
    shown = "; ".join(list(values)[:_SHOWN_VALUES])
    if found["element_count"] == 1:
        return shown
    return f"{shown} in {found['unexpected_count']} of {found['element_count']} rows"


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        return " against ".join(map(_shown, value))
    return "null" if value is None else str(value)


def _limit(kind: str, kwargs: dict[str, Any]) -> str:
    if "value" in kwargs:
        return str(kwargs["value"])
    low, high = kwargs.get("min_value"), kwargs.get("max_value")
    if low is not None and low == high:
        return f"{low:g}"
    bounds = [
        f"{words} {bound:g}"
        for words, bound in (
            ("more than" if kwargs.get("strict_min") else "at least", low),
            ("at most", high),
        )
        if bound is not None
    ]
    if "column_A" in kwargs:
        relation = "=" if kind.endswith("equal") else ">="
        return f"{kwargs['column_A']} {relation} {kwargs['column_B']}"
    return " and ".join(bounds) or kind.partition("_to_")[2].replace("_", " ").replace("be ", "")
