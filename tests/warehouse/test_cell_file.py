import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from k3repro.warehouse.folder import DamagedRun
from tests.doubles import records


@pytest.mark.parametrize("chunks", [None, [1, None]])
def test_a_cell_with_missing_chunks_is_damaged(home, chunks):
    folder = records.stored(home)
    path = folder.cell_paths()[0]
    table = pq.read_table(path)
    place = table.schema.get_field_index("chunk_tokens")
    column = pa.array([chunks] * len(table), table.schema.field(place).type)
    pq.write_table(table.set_column(place, "chunk_tokens", column), path)
    with pytest.raises(DamagedRun, match=path.name):
        folder.read_cell(path)
