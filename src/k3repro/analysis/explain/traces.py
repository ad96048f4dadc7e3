"""Kernel time by class and by rank, from torch's Chrome traces. DuckDB reads them."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import duckdb
from ruamel.yaml import YAML

from k3repro.analysis.table import NOTHING, Table, figure
from k3repro.core.errors import BadInput
from k3repro.core.profiles import ClassTime
from k3repro.warehouse.database import NO_DOWNLOADS

OTHER = "other"
LARGEST_BYTES = 2_000_000_000
HIP_GRAPHS = (
    "The trace may lack most kernels: before ROCm 7.2.2, the profiler misses those inside graphs. "
    "A profile with the graphs turned off has them all."
)

# Operators nest, so on a CPU only those count that no earlier one of their thread encloses.
_TIMES = """
SELECT lower(cat), name, sum(dur), count(*), any_value(rank)
FROM (
    FROM (
        SELECT unnest(traceEvents, recursive := true), distributedInfo.rank
        FROM read_json($1, compression = $2, maximum_object_size = $3, columns = {
            traceEvents: 'STRUCT(cat VARCHAR, name VARCHAR, tid VARCHAR, ts DOUBLE, dur DOUBLE)[]',
            distributedInfo: 'STRUCT(rank INTEGER)'
        })
    )
    WHERE (lower(cat) IN ('kernel', 'cpu_op') OR name = 'hipGraphLaunch') AND dur >= 0 AND name > ''
    QUALIFY cat <> 'cpu_op' OR ts >= coalesce(max(ts + dur) OVER (
        PARTITION BY cat, tid ORDER BY ts, dur DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ), ts)
)
GROUP BY ALL
"""


class _Row(NamedTuple):
    category: str
    name: str
    duration_us: float
    calls: int
    rank: int | None


@dataclass(frozen=True)
class KernelTimes:
    on_cpu: bool
    times: Sequence[ClassTime]
    hip_graphs: bool = False

    @property
    def kernel_us(self) -> float:
        """Over all ranks."""
        return sum(time.kernel_us for time in self.times)

    @property
    def by_class(self) -> dict[str, float]:
        """The largest first."""
        totals: dict[str, float] = {}
        for time in self.times:
            totals[time.kernel_class] = totals.get(time.kernel_class, 0) + time.kernel_us
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def table(self, title: str) -> Table:
        ranks = sorted({time.rank for time in self.times})
        own = {(time.kernel_class, time.rank): time.kernel_us for time in self.times}
        shown = ranks if len(ranks) > 1 else []
        rows = [
            [
                name,
                figure(total),
                f"{total / self.kernel_us:.1%}" if total else NOTHING,
                *(figure(own.get((name, rank))) for rank in shown),
            ]
            for name, total in self.by_class.items()
        ]
        what = "CPU operators" if self.on_cpu else "GPU kernels"
        what += f", summed over {len(shown)} ranks" if shown else ""
        columns = ["class", "µs", "share", *(f"rank {rank}" for rank in shown)]
        return Table(f"{title}: {figure(self.kernel_us)} µs of {what}", columns, rows)


def traces_in(folder: Path) -> list[Path]:
    """In the order of the numbers in their names, which is that of their ranks."""
    found = [path for path in folder.iterdir() if re.search(r"\.json(\.gz)?$", path.name)]
    return sorted(found, key=lambda path: [int(n) for n in re.findall(r"\d+", path.name)])


def read_traces(paths: Sequence[Path], of_one_profile: bool = False) -> KernelTimes:
    """Each file is one rank. Operators on the CPU count only if no GPU kernel ran."""
    rows = [_rows(path) for path in paths]
    on_cpu = not any(row.category == "kernel" for own in rows for row in own)
    times = []
    ranks = range(len(rows)) if of_one_profile else _ranks(paths, rows)
    for rank, own in zip(ranks, rows, strict=True):
        spent: dict[str, float] = {}
        calls = Counter[str]()
        for row in own:
            if row.category == ("cpu_op" if on_cpu else "kernel"):
                kind = class_of(row.name)
                spent[kind] = spent.get(kind, 0) + row.duration_us
                calls[kind] += row.calls
        times += [
            ClassTime(rank=rank, kernel_class=kind, kernel_us=total, calls=calls[kind])
            for kind, total in spent.items()
        ]
    if not times:
        where = paths[0] if paths else "the folder"
        raise BadInput(f"{where} holds no kernel and no operator; give a trace of torch's profiler")
    hip_graphs = any(row.name == "hipGraphLaunch" for own in rows for row in own)
    return KernelTimes(on_cpu, times, hip_graphs)


def _ranks(paths: Sequence[Path], rows: Sequence[Sequence[_Row]]) -> list[int]:
    """As the traces state them, or else by their order."""
    ranks = [own[0].rank if own and own[0].rank is not None else n for n, own in enumerate(rows)]
    for rank, path in zip(ranks, paths, strict=True):
        if (first := paths[ranks.index(rank)]) != path:
            raise BadInput(
                f"{first.name} and {path.name} are both of rank {rank}; give the traces of one "
                "profile and one stage"
            )
    return ranks


def class_of(name: str) -> str:
    return next((kind for kind, pattern in _classes().items() if pattern.search(name)), OTHER)


@cache
def _classes() -> dict[str, re.Pattern[str]]:
    listed = YAML(typ="safe", pure=True).load(Path(__file__).with_name("kernel_classes.yaml"))
    return {kind: re.compile(pattern, re.IGNORECASE) for kind, pattern in listed.items()}


def _rows(path: Path) -> list[_Row]:
    try:
        with path.open("rb") as file, duckdb.connect(config=NO_DOWNLOADS) as db:
            is_packed = file.read(2) == b"\x1f\x8b"
            size = file.seek(-4 if is_packed else 0, os.SEEK_END)
            size = int.from_bytes(file.read(4), "little") if is_packed else size  # Unpacked.
            # DuckDB reserves twice this, and would take a name with brackets for a pattern.
            room, name = min(LARGEST_BYTES, size + 2**24), f"/dev/fd/{file.fileno()}"
            found = db.execute(_TIMES, [name, "gzip" if is_packed else "uncompressed", room])
            return [_Row(*row) for row in found.fetchall()]
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}") from None
    except duckdb.Error as error:
        cause = re.sub(r' in file "[^"]*"', "", str(error).partition("\n")[0])[:200]
        raise BadInput(f"{path} is no whole Chrome trace of up to 2 GB: {cause}") from None
