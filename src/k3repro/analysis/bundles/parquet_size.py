"""How large a Parquet file is once it is read. A few kilobytes of it can stand for gigabytes."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from k3repro.core.errors import BadInput

_ENCODINGS = {"PLAIN", "RLE", "RLE_DICTIONARY", "PLAIN_DICTIONARY"}
_TYPES = {"BOOLEAN", "INT32", "INT64", "DOUBLE", "BYTE_ARRAY"}
_VALUE_BYTES = 8


def decoded_bytes(path: Path, most_bytes: int) -> int:
    """It stops counting beyond `most_bytes`."""
    try:
        metadata = pq.read_metadata(path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
        if not all(c.physical_type in _TYPES and set(c.encodings) <= _ENCODINGS for c in chunks):
            raise ValueError
        size = sum(max(abs(c.num_values) * _VALUE_BYTES, c.total_uncompressed_size) for c in chunks)
        texts = sorted({c.path_in_schema for c in chunks if c.physical_type == "BYTE_ARRAY"})
        if size > most_bytes or not texts:
            return int(size)
        # As a dictionary, one long text that fills every row is held only once.
        for batch in pq.ParquetFile(path, read_dictionary=texts).iter_batches(4096, columns=texts):
            for column in batch.columns:
                lengths = pc.binary_length(column.dictionary).take(column.indices)
                size += pc.sum(lengths).as_py() or 0
            if size > most_bytes:
                break
    except (pa.ArrowException, OSError, ValueError, AttributeError):
        raise BadInput(f"{path.name} is not Parquet as k3repro writes it") from None
    return int(size)
