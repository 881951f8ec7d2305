"""Parquet files, whose columns have types already."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa

from sumprod import limits
from sumprod.errors import FileFormatError, LimitError

TOO_LARGE = "; pass the path to fit or to the model, which read it in parts"


def is_parquet(start: bytes, name: str) -> bool:
    """Return whether a file that starts with some bytes is Parquet, and not text with a column such as PAR1."""
    return start.startswith(b"PAR1") and (b"\0" in start[:1000] or name.lower().endswith(".parquet"))


def arrow_frame(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Return Parquet's rows as a frame, in which a saved index is a column if it has a name."""
    frame = table.to_pandas(date_as_object=False)
    is_named = any(name not in (None, "__null_dask_index__") for name in frame.index.names)
    return frame.reset_index(drop=not is_named, allow_duplicates=True)


def read_parquet(contents: bytes, name: str) -> pd.DataFrame:
    """Return all rows of a file, unless they are more than the limits allow."""
    with parquet_file(pa.BufferReader(contents), name) as file:
        _check_size(file.metadata, name)
        return arrow_frame(file.read())


@contextmanager
def parquet_file(source: Any, name: str, **options: Any) -> Iterator[Any]:
    """Yield Arrow's reader of a file. A block that cannot use it is reported as a damaged file."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(source, **options) as file:
            yield file
    except (LimitError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:  # pandas' notes in it are JSON
        raise FileFormatError(f"{name} is a Parquet file that is cut short or damaged ({error}).") from None


def _check_size(metadata: Any, name: str) -> None:
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    for count, limit, what in (
        (sum(group.num_rows for group in groups) * metadata.num_columns, limits.MAX_CELLS, "cells"),
        (sum(group.total_byte_size for group in groups), limits.MAX_TABLE_BYTES, "bytes"),
    ):
        if count > limit:
            raise LimitError(f"{name} holds {count:,} {what}, and the limit is {limit:,}{TOO_LARGE}.")
