"""A Parquet file, or a folder of them, read one batch of rows at a time."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from sumprod.data.arrow import with_index_as_columns
from sumprod.errors import FileFormatError
from sumprod.tables.formats.parquet import grid_of, parquet_file
from sumprod.tables.options import Options
from sumprod.tables.parts import Part

_BUFFER_BYTES = 1 << 16  # for each column; with no buffer, Arrow reads a whole row group at once
_HIVE_GAP = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


def batches(path: Path, rows_for: Callable[[int], int], options: Options) -> Iterator[Part]:
    """Yield at least one batch, each of `rows_for(columns)`. A folder named like `year=2024` adds that column."""
    files = _files(path)
    constants = _hive_columns(path, files)
    names = None
    for number, file in enumerate(files):
        name = str(file.relative_to(path.parent))
        for table, rows_before in _tables(file, rows_for, name):
            for key, values in constants.items():
                if key not in table.column_names:
                    table = table.append_column(key, pa.repeat(values[number], len(table)))
            names = names or table.column_names
            if table.column_names != names:
                for odd in sorted(set(names).symmetric_difference(table.column_names)):
                    raise FileFormatError(f"The column {odd!r} is in only some of the files. ({name})")
                table = table.select(names)
            yield Part(name, grid_of(table, name, rows_before), options)


def shape_of(path: Path) -> tuple[int, int]:
    """Return the numbers of rows and of columns that a file states."""
    with parquet_file(path, path.name) as file:
        return file.metadata.num_rows, len(file.schema_arrow)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    from pyarrow import dataset

    try:
        files = dataset.dataset(path, format="parquet").files
    except (pa.ArrowException, OSError) as error:
        raise FileFormatError(f"A folder must hold only Parquet files, and {path} does not ({error}).") from None
    if not files:
        raise FileFormatError(f"The folder {path} holds no Parquet file.")
    # Numbers in names count as numbers, so that part.10 follows part.9.
    return list(map(Path, sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file))))


def _hive_columns(root: Path, files: list[Path]) -> dict[str, pa.Array]:
    """Return for each key of folders such as `site=001` its value for each file. It is text unless no digit is lost."""
    by_file = []
    for file in files if root.is_dir() else ():
        pairs = [folder.split("=", 1) for folder in file.relative_to(root).parts[:-1] if "=" in folder]
        by_file.append({unquote(key): unquote(value) for key, value in pairs if value != _HIVE_GAP})
    columns = {}
    for key in dict.fromkeys(key for values in by_file for key in values):
        texts = pa.array([values.get(key) for values in by_file], pa.string())
        are_integers = all(map(_PLAIN_INTEGER.fullmatch, texts.drop_null().to_pylist()))
        columns[key] = texts.cast(pa.int64()) if are_integers and not _was_text(key, files[0]) else texts
    return columns


def _was_text(key: str, path: Path) -> bool:
    """Return whether pandas noted in a file that a column was text."""
    with parquet_file(path, path.name) as file:
        notes = file.schema_arrow.pandas_metadata or {"columns": []}
        return any(
            column["name"] == key and column["pandas_type"] in ("unicode", "object") for column in notes["columns"]
        )


def _tables(path: Path, rows_for: Callable[[int], int], name: str) -> Iterator[tuple[pa.Table, int]]:
    """Yield the batches of a file, each with the number of rows before it."""
    with parquet_file(path, name, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        if not file.metadata.num_rows:
            yield with_index_as_columns(file.read()), 0
        rows_before = 0
        for batch in file.iter_batches(rows_for(len(file.schema_arrow))):
            yield with_index_as_columns(pa.Table.from_batches([batch]), rows_before), rows_before
            rows_before += len(batch)
