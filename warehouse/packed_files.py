"""A closed run's many small Parquet files, once more as one file for each view.

Opening a file costs DuckDB as much as reading a thousand rows, so these are what a rebuild reads.
"""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from k3repro.core.files import replacing


def pack(parts: Sequence[Path], path: Path) -> None:
    """The chunks' times and sizes are left out: no view has them."""
    tables = []
    for part in parts:
        with pq.ParquetFile(part) as file:
            tables.append(file.read([n for n in file.schema_arrow.names if "chunk" not in n]))
    whole = pa.concat_tables(tables, promote_options="default").replace_schema_metadata()
    with replacing(path) as partial, partial.open("wb") as output:
        pq.write_table(whole, output, compression="zstd")
