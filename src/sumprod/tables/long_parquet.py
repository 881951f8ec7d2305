"""A Parquet file, or a folder of them, read one batch of rows at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from sumprod.data.variables import Variable
from sumprod.errors import FileFormatError
from sumprod.tables.parquet import arrow_frame, parquet_file
from sumprod.tables.reading import TableFile

_BUFFER_BYTES = 1 << 16  # for each column; with no buffer, Arrow reads a whole row group at once


class Batch(TableFile):
    """Some consecutive rows of a Parquet file."""

    def __init__(self, frame: pd.DataFrame, name: str, rows_before: int, variables: Iterable[Variable]) -> None:
        self.name, self.grid, self.variables = name, None, {variable.name: variable for variable in variables}
        self.frame = frame.set_axis(self._matched(list(map(str, frame.columns))), axis=1)
        self._rows_before = rows_before

    def place(self, row: int) -> str:
        return super().place(self._rows_before + row)


def batches(path: Path, rows_for: Callable[[int], int], variables: Iterable[Variable]) -> Iterator[Batch]:
    """Yield at least one batch, each of `rows_for(columns)`. A folder named like `year=2024` adds that column."""
    names = None
    for file, constants in _files(path):
        name, before = str(file.relative_to(path.parent)), 0
        for frame in _frames(file, rows_for, name):
            frame = frame.assign(**{key: value for key, value in constants.items() if key not in frame})
            names = frame.columns if names is None else names
            if not names.equals(frame.columns):
                if len(odd := names.symmetric_difference(frame.columns)):
                    raise FileFormatError(f"The column {odd[0]!r} is in only some of the files. ({name})")
                frame = frame[names]
            yield Batch(frame, name, before, variables)
            before += len(frame)


def shape_of(path: Path) -> tuple[int, int]:
    """Return the numbers of rows and of columns that a file states."""
    with parquet_file(path, path.name) as file:
        return file.metadata.num_rows, len(file.schema_arrow)


def _files(path: Path) -> list[tuple[Path, dict[str, Any]]]:
    if not path.is_dir():
        return [(path, {})]
    from pyarrow import dataset

    try:
        pieces = dataset.dataset(path, format="parquet", partitioning="hive").get_fragments()
    except (pa.ArrowException, OSError) as error:
        raise FileFormatError(f"A folder must hold only Parquet files, and {path} does not ({error}).") from None
    files = [(Path(piece.path), dataset.get_partition_keys(piece.partition_expression)) for piece in pieces]
    if not files:
        raise FileFormatError(f"The folder {path} holds no Parquet file.")
    # Numbers in names count as numbers, so that part.10 follows part.9.
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file[0])))


def _frames(path: Path, rows_for: Callable[[int], int], name: str) -> Iterator[pd.DataFrame]:
    with parquet_file(path, name, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        size = rows_for(len(file.schema_arrow))
        yield from map(arrow_frame, file.iter_batches(size) if file.metadata.num_rows else [file.read()])
