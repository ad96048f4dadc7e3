"""Long and awkward input, at its full size and at a quarter. It exits with 1 unless time is linear.

Run it from the repository's root: python -m benchmarks.long_text
"""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from k3repro.analysis.bundles.scrubbing import Scrubber
from k3repro.core.errors import BadInput
from k3repro.environments.loading.loader import load_recipe
from k3repro.environments.loading.price_lists import load_prices
from k3repro.inputs.traces import read_trace

# Four times the input takes four times as long if time is linear, and sixteen if it is quadratic.
MOST_GROWTH = 8
TOO_SHORT_TO_JUDGE_S = 0.2
UNITS = ("a-", "--a", "a+", "token:", "token: ", "a_key:", "x-key:", "key=", "?key=", "://a:")


def variable(text: str) -> None:
    load_recipe("cpu-smoke", [f"server.env.LONG={json.dumps(text)}"])


def scrubbed(text: str) -> None:
    Scrubber([text]).text(text)


def price(text: str) -> None:
    load_prices([text])


def trace(text: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.csv"
        path.write_text(f"input_tokens,output_tokens\n1,1\n{text}1,1\n")
        read_trace(path)


def repeated(unit: str) -> Callable[[int], str]:
    return lambda size: unit * (size // len(unit))


def hosts(size: int) -> str:
    return " ".join(f"host=n-{number:06}" for number in range(size // 14))


CASES: list[tuple[Callable[[str], None], Callable[[int], str], int]] = [
    *((read, repeated(unit), 120_000) for read in (variable, scrubbed) for unit in UNITS),
    (scrubbed, hosts, 120_000),
    (price, repeated(" "), 40_000),
    *((trace, repeated(unit), 30_000_000) for unit in ("\n", " , \r\n")),
]


def cpu_s(read: Callable[[str], None], text: str) -> float:
    start = time.process_time()
    with contextlib.suppress(BadInput):
        read(text)
    return time.process_time() - start


def main() -> int:
    is_linear = True
    for read, make, size in CASES:
        quarter_s, full_s = (cpu_s(read, make(size // part)) for part in (4, 1))
        what = f"{read.__name__}, {size:,} bytes of {make(14)!r}"
        print(f"{what}: {full_s:.2f} s of CPU, and {quarter_s:.2f} s for a quarter", flush=True)
        is_linear &= full_s < max(MOST_GROWTH * quarter_s, TOO_SHORT_TO_JUDGE_S)
    return 0 if is_linear else 1


if __name__ == "__main__":
    sys.exit(main())
