"""Recognising a file by its content, and reading its results."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from k3repro.analysis.importers.aiperf import aiperf_results, csv_entry
from k3repro.analysis.importers.bench import bench_results
from k3repro.analysis.importers.bench_serving import sglang_results, vllm_results
from k3repro.analysis.importers.guidellm import guidellm_results
from k3repro.analysis.importers.inferencex import inferencex_results
from k3repro.analysis.importers.results import ForeignResult
from k3repro.core.errors import BadInput
from k3repro.inputs.saved_text import decode, read_bytes

LARGEST_BYTES = 256 * 2**20
MOST_RESULTS = 2000

_SPACE = re.compile(r"\s*")
# Each tool, the keys that only its results have, and their reader.
_TOOLS: dict[str, tuple[set[str], Callable[[dict[str, Any]], list[ForeignResult]]]] = {
    "inferencex": ({"hw", "conc", "output_tput_per_gpu"}, inferencex_results),
    "vllm": ({"num_prompts", "completed", "output_throughput"}, vllm_results),
    "sglang": ({"dataset_name", "completed", "output_throughput"}, sglang_results),
    "aiperf": ({"benchmark_duration", "request_latency"}, aiperf_results),
    "guidellm": ({"benchmarks", "metadata"}, guidellm_results),
    "bench": ({"prompts_sha256", "client_cpu_share", "excluded_by"}, bench_results),
}


def read_results(path: Path) -> tuple[str, list[ForeignResult]]:
    """The tool's name, and the results in the file's order."""
    entries = _entries(path, decode(path, read_bytes(path, LARGEST_BYTES), code_pages=True))
    first = entries[0] if entries and isinstance(entries[0], dict) else {}
    tool = next((name for name, (keys, _) in _TOOLS.items() if keys <= first.keys()), None)
    if tool is None:
        raise BadInput(
            f"{path}: this is neither a bundle nor a result file of SGLang, vLLM, InferenceX, "
            "aiperf, guidellm or `k3repro bench --json`; give the file that one of those wrote"
        )
    results: list[ForeignResult] = []
    for number, entry in enumerate(entries, start=1):
        where = f"{path}: result {number} is not as {tool} writes it"
        try:
            results += _TOOLS[tool][1](entry)
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
        except KeyError as error:
            raise BadInput(f"{where}: it lacks {error}") from None
        except (TypeError, ValueError, AttributeError, OverflowError, OSError) as error:
            raise BadInput(f"{where}: {error}") from None
        if len(results) > MOST_RESULTS:
            raise BadInput(f"{path}: it holds more than {MOST_RESULTS:,} results; split it")
    if not any(value for result in results for value in result.figures.values()):
        raise BadInput(f"{path}: it holds no measurement")
    return tool, results


def _entries(path: Path, text: str) -> list[Any]:
    try:
        if text.lstrip()[:1] in ("{", "["):
            return [e for one in _values(text) for e in (one if isinstance(one, list) else [one])]
        return [entry] if (entry := csv_entry(text)) else []
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{error.lineno}: this is not whole JSON: {error.msg}") from None
    except (ValueError, KeyError, csv.Error, RecursionError) as error:
        raise BadInput(f"{path}: it cannot be read: {error}") from None


def _values(text: str) -> Iterator[Any]:
    """One document or several, however they are spread over lines."""
    decoder, end = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        value, end = decoder.raw_decode(text, space.end())
        yield value
