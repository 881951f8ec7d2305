"""Parquet files, whose cells stay in Arrow from reading to writing."""

import functools
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod import limits
from sumprod.data.arrow import as_texts, with_index_as_columns, with_notes_on
from sumprod.errors import FileFormatError, InputError, LimitError
from sumprod.tables.grid import Grid, unique_names

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData, ParquetFile

TOO_LARGE = "; pass the path to fit or to the model, which read it in parts"

_NANOSECOND_YEARS = (1678, 2261)  # which 64 bits of nanoseconds span


def is_parquet(start: bytes, name: str) -> bool:
    """Return whether a file that starts with some bytes is Parquet, and not text with a column such as PAR1."""
    return start.startswith(b"PAR1") and (b"\0" in start[:1000] or name.lower().endswith(".parquet"))


def read_parquet(contents: bytes, name: str) -> Grid:
    """Return all rows of a file, unless they are more than the limits allow."""
    with parquet_file(contents, name) as file:
        _check_size(file.metadata, name)
        return grid_of(with_index_as_columns(file.read()), name)


def grid_of(table: pa.Table, name: str, rows_before: int = 0) -> Grid:
    """Return some consecutive rows of a file."""

    def place(row: int) -> str:
        return f"{name}, row {rows_before + row + 1}"

    return Grid("parquet", table.column_names, table.columns, schema=table.schema, place=place)


@contextmanager
def parquet_file(source: Path | bytes, name: str, **options: Any) -> Iterator["ParquetFile"]:
    """Yield Arrow's reader of a file. A block that cannot use it is reported as a damaged file."""
    _register_pandas_types()
    with reporting_damage(name), _opened(source, _unit_of_int96(source), **options) as file:
        yield file


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Turn whatever Arrow and pandas raise about a file into one error. Pandas' notes in a file are JSON."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise FileFormatError(f"{name} is a Parquet file that is cut short or damaged ({error}).") from None


@functools.cache
def _register_pandas_types() -> None:
    """Tell Arrow of periods and intervals, which it otherwise reads as numbers. Pandas does so on first use."""
    pa.array(pd.PeriodIndex([], freq="D"))


def _opened(source: Path | bytes, int96_unit: str, **options: Any) -> "ParquetFile":
    import pyarrow.parquet

    readable = pa.BufferReader(source) if isinstance(source, bytes) else source
    return pyarrow.parquet.ParquetFile(readable, coerce_int96_timestamp_unit=int96_unit, **options)


def _unit_of_int96(source: Path | bytes) -> str:
    """Return the unit for the 96-bit times of Spark and Impala. Nanoseconds would wrap a year such as 9999 round."""
    with _opened(source, "us") as coarse:
        paths = [
            column.path for column in coarse.schema if column.physical_type == "INT96" and column.path == column.name
        ]
        if not paths:
            return "us"
        for batch in coarse.iter_batches(columns=paths):
            for years in map(pc.year, batch.columns):
                if pc.any(
                    pc.or_(pc.less(years, _NANOSECOND_YEARS[0]), pc.greater(years, _NANOSECOND_YEARS[1]))
                ).as_py():
                    return "us"
    with _opened(source, "ns") as fine:
        columns = (column for batch in fine.iter_batches(columns=paths) for column in batch.columns)
        return "ns" if any(pc.max(pc.nanosecond(column)).as_py() for column in columns) else "us"


def _check_size(metadata: "FileMetaData", name: str) -> None:
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    cells = sum(group.num_rows for group in groups) * metadata.num_columns
    size = sum(group.total_byte_size for group in groups)
    for count, limit, what in ((cells, limits.MAX_CELLS, "cells"), (size, limits.MAX_TABLE_BYTES, "bytes")):
        if count > limit:
            raise LimitError(f"{name} holds {count:,} {what}, and the limit is {limit:,}{TOO_LARGE}.")


def as_table(grid: Grid) -> pa.Table:
    """Return cells as an Arrow table. A column that mixes numbers and words, as Parquet's cannot, becomes text."""
    columns = [as_texts(cells) if isinstance(cells, np.ndarray) else cells for cells in grid.columns]
    table = pa.table(columns, names=unique_names(grid.names))
    return table if grid.schema is None else pa.table(columns, schema=_with_metadata(table.schema, grid.schema))


def _with_metadata(schema: pa.Schema, original: pa.Schema) -> pa.Schema:
    """Return a schema with what another says about the table, and about the columns whose type has not changed."""
    originals = {field.name: field for field in original}
    unchanged = {field.name for field in schema if field.name in originals and originals[field.name].type == field.type}
    fields = [originals[field.name] if field.name in unchanged else field for field in schema]
    return pa.schema(fields, with_notes_on(original, unchanged))


def write_parquet(grids: Iterable[Grid], path: Path) -> None:
    """Write some rows after others. If later ones need a wider type, the earlier ones are written again in it."""
    import pyarrow.parquet

    writer = None
    has_values: set[str] = set()  # the columns that have had one so far
    with ExitStack() as writers:
        for table in map(as_table, grids):
            schema = table.schema if writer is None else _common_schema(writer.schema, has_values, table)
            if writer is None:
                writer = writers.enter_context(pyarrow.parquet.ParquetWriter(path, schema))
            elif not schema.equals(writer.schema):
                writer.close()
                with tempfile.TemporaryFile(dir=path.parent) as earlier:
                    with path.open("rb") as written:
                        shutil.copyfileobj(written, earlier)
                    writer = writers.enter_context(pyarrow.parquet.ParquetWriter(path, schema))
                    file = pyarrow.parquet.ParquetFile(earlier)
                    for group in range(file.num_row_groups):
                        writer.write_table(_cast(file.read_row_group(group), schema))
            writer.write_table(_cast(table, writer.schema))
            has_values.update(name for name in table.column_names if table[name].null_count < len(table))


def _common_schema(schema: pa.Schema, has_values: set[str], table: pa.Table) -> pa.Schema:
    """Return the schema that holds both the earlier rows and a table's. A column of gaps fits any type."""
    fields = []
    for field, cells in zip(schema, table.columns, strict=True):
        if field.type != cells.type and cells.null_count < len(cells):
            field = field.with_type(_common_type(field.type, cells.type) if field.name in has_values else cells.type)
        fields.append(field.with_nullable(field.nullable or cells.null_count > 0))
    common = pa.schema(fields)
    return schema if common.equals(schema) else common.with_metadata(_with_metadata(common, schema).metadata or {})


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    try:
        schemas = [pa.schema([("", first)]), pa.schema([("", second)])]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:  # such as numbers in one part and words in another
        return pa.large_string()


def _cast(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = []
    for field, cells in zip(schema, table.columns, strict=True):
        is_empty = cells.null_count == len(cells) and cells.type != field.type
        try:
            columns.append(pa.nulls(len(cells), field.type) if is_empty else cells.cast(field.type))
        except pa.ArrowException as error:
            raise InputError(f"No one type of Parquet holds all of the column {field.name!r} ({error}).") from None
    return pa.table(columns, schema=schema)
