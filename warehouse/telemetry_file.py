"""A cell's samples of power, memory, clocks and temperature, as Parquet."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from k3repro.core.files import replacing
from k3repro.core.telemetry import Sample
from k3repro.core.workloads import CellKey
from k3repro.warehouse.cell_file import KEY_COLUMNS

SAMPLE_COLUMNS = {
    "time_s": pa.float64(),
    "node": pa.int32(),
    "gpu": pa.int32(),
    "power_w": pa.float64(),
    "energy_j": pa.float64(),
    "memory_gib": pa.float64(),
    "clock_mhz": pa.float64(),
    "memory_clock_mhz": pa.float64(),
    "temperature_c": pa.float64(),
}


def write_samples(path: Path, run_id: str, key: CellKey, samples: Sequence[Sample]) -> None:
    keys = {"run_id": run_id, **key.model_dump()}
    columns = {name: [keys[name]] * len(samples) for name in KEY_COLUMNS} | {
        name: [getattr(sample, name) for sample in samples] for name in SAMPLE_COLUMNS
    }
    table = pa.table(columns, schema=pa.schema(KEY_COLUMNS | SAMPLE_COLUMNS))
    with replacing(path) as partial:
        pq.write_table(table, partial, compression="zstd")


def read_samples(path: Path) -> list[Sample]:
    return [Sample(**row) for row in pq.ParquetFile(path).read(list(SAMPLE_COLUMNS)).to_pylist()]
