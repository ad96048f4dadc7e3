"""aiperf's summary, as JSON or as CSV. Its inter-token latency is TPOT."""

import csv
import io
import math
import re
from typing import Any

from k3repro.analysis.importers.results import (
    Figures,
    ForeignResult,
    ForeignSystem,
    count,
    counted,
    positive,
    spread,
)

_HEADER = re.compile(r'^[ "]*metric[ "]*(?P<separator>[,;\t|]).*\bavg\b', re.I | re.M)
_LABEL = re.compile(r"(?P<name>.*?)\s*(?:\((?P<unit>[^()]*)\))?")
_TAGS = {"total_input_sequence_length": "total_isl", "total_output_sequence_length": "total_osl"}
_TIMES = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "gap": "inter_chunk_latency",
    "latency": "request_latency",
}
_COLUMNS = ("avg", "min", "max", "p50", "p90", "p99")
_MS = {"ns": 1e-6, "us": 1e-3, "ms": 1, "sec": 1000}
_COUNTS = ("request_count", "error_request_count", "total_isl", "total_osl")
_USAGE = ("total_usage_prompt_tokens", "total_usage_completion_tokens")
_READ = {*_TIMES.values(), *_COUNTS, *_USAGE, "benchmark_duration", "output_sequence_length"}


def aiperf_results(entry: dict[str, Any]) -> list[ForeignResult]:
    """Its own rates can have a longer window than its duration, so they are worked out again."""

    def average(tag: str) -> Any:
        return (entry.get(tag) or {}).get("avg")

    duration = entry["benchmark_duration"]
    found = counted(
        positive(duration["avg"], _MS[duration["unit"]] / 1000),
        entry["request_count"]["avg"],
        average("error_request_count") or 0,  # It has this metric only if a request failed.
        average(_USAGE[0]) or average("total_isl"),
        average(_USAGE[1]) or average("total_osl"),
    )
    config = entry.get("input_config") or {}
    for ours, theirs in _TIMES.items():
        if metric := entry.get(theirs):
            found["figures"] |= spread(ours, metric | {"mean": metric["avg"]}, _MS[metric["unit"]])
    if not _is_tpot(entry, found["figures"]):
        found["figures"] |= spread("tpot", {})
    phases = [p for p in config.get("phases", []) if p.get("kind", p["name"]) == "profiling"]
    load = phases[0] if len(phases) == 1 else config.get("loadgen") or {}
    rate = positive(load.get("rate") or load.get("request_rate"))
    models = [item["name"] for item in (config.get("models") or {}).get("items", [])]
    models = models or (config.get("endpoint") or {}).get("model_names") or []
    system = ForeignSystem(model=models[0] if len(models) == 1 else None)
    streams = None if rate else count(load.get("concurrency"))
    return [ForeignResult(**found, system=system, concurrency=streams, rate=rate)]


def _is_tpot(entry: dict[str, Any], figures: Figures) -> bool:
    """With --per-chunk-usage, it leaves out the first chunk's tokens and not just the first."""
    if config := entry.get("input_config"):
        return not (config.get("endpoint") or {}).get("per_chunk_usage")
    lengths = entry.get("output_sequence_length") or {}
    means = [figures.get(f"{name}_mean_ms") or 0 for name in ("latency", "ttft", "tpot")]
    steps = max(1, lengths.get("avg", 1) - 1)
    # A CSV does not say. Its means do, within their two decimals and the lengths' spread.
    slack = 0.001 if lengths.get("min") == lengths.get("max") else 0.02
    return math.isclose((means[0] - means[1]) / steps, means[2], rel_tol=slack, abs_tol=0.011)


def csv_entry(text: str) -> dict[str, Any] | None:
    """Its tables in the shape of its JSON. None if this is not aiperf's CSV."""
    if not (header := _HEADER.search(text)):
        return None
    entry: dict[str, Any] = {}
    columns: list[str] = []
    separator = header["separator"]
    lines = re.sub(rf"\n[\s{separator}]*\n", "\n", text[header.start() :])  # Less the empty ones.
    rows = csv.reader(io.StringIO(lines), delimiter=separator, skipinitialspace=True)
    for row in rows:
        label, *cells = [cell.strip() for cell in row] or [""]
        parts = _LABEL.fullmatch(" ".join(label.casefold().split())[:200])
        assert parts is not None
        tag = parts["name"].replace(" ", "_")
        if tag == "metric":
            columns = [cell.casefold().replace("value", "avg") for cell in cells]
        elif (tag := _TAGS.get(tag, tag)) in _READ:
            if any(cells[len(columns) :]):
                raise ValueError(f"the row {label} has more cells than its table has columns")
            pairs = zip(columns, cells, strict=False)
            metric = {key: _number(cell, label) for key, cell in pairs if key in _COLUMNS and cell}
            if entry.setdefault(tag, metric | {"unit": parts["unit"]})["avg"] != metric["avg"]:
                raise ValueError(f"it gives {label} twice; keep each export in its own file")
    return entry


def _number(cell: str, label: str) -> float | None:
    """aiperf writes two decimals, so a spreadsheet's separators can be told by their places."""
    if cell.casefold() in ("n/a", "nan"):
        return None
    digits = re.sub(r"[\s'\u2019]", "", cell)
    if re.fullmatch(r"\d(?:[.,]\d+)?[eE][+-]?\d+", digits):
        return float(digits.replace(",", "."))
    found = re.fullmatch(r"(\d+|\d{1,3}(?:[.,]\d{3})+)(?:[.,](\d{1,2})0*)?", digits)
    if found and not re.fullmatch(r"\d{1,3}[.,]\d{3}", digits):
        return float(f"{re.sub('[.,]', '', found[1])}.{found[2] or 0}")
    raise ValueError(f'{label} is "{cell[:40]}", which is not plainly a number such as 1234.50')
