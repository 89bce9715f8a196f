"""Parquet."""

import pyarrow
import pyarrow.parquet

from s2sjax.data.files import read_bytes
from s2sjax.data.formats.table import Table, table_of_records
from s2sjax.errors import UserError


def read_parquet(path: str) -> Table:
    try:
        batches = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(path))).iter_batches(2000)
        return table_of_records(path, "row", (record for batch in batches for record in batch.to_pylist()))
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None
