"""Columns in Arrow, which holds every cell exactly: to and from pandas, as text, and with some cells replaced."""

import json
from collections.abc import Collection
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Flags
from sumprod.data.variables import Column
from sumprod.errors import InputError

Cells: TypeAlias = pa.ChunkedArray | np.ndarray  # objects if they have several types, as a sheet's column may

_MIXED = ("mixed", "mixed-integer")
_ROW_NUMBERS = "__null_dask_index__"


def is_text(kind: pa.DataType) -> bool:
    """Return whether a type is one of Arrow's three for text."""
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def are_fine_times(cells: pa.ChunkedArray) -> bool:
    """Return whether a column holds times of day with nanoseconds, for which Python and pandas have only text."""
    return pa.types.is_time64(cells.type) and bool(pc.max(pc.nanosecond(cells)).as_py())


def as_cells(values: Column | pd.Series) -> Cells:
    """Return a column in Arrow, or as objects if no one type holds them all. Gaps become nulls, or None."""
    if isinstance(values.dtype, pd.SparseDtype):
        values = np.asarray(values)
    is_mixed = values.dtype == object and pd.api.types.infer_dtype(values) in _MIXED
    if not is_mixed or any(isinstance(value, list | dict | np.ndarray) for value in values):
        try:
            cells = pa.array(values, from_pandas=True)
            return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
        except (pa.ArrowException, OverflowError):
            pass
    return emptied(values, pd.isna(values))


def emptied(values: Column, is_gap: Flags) -> np.ndarray:
    """Return a copy of a column as objects, with None in some rows."""
    objects = np.array(values, object)
    objects[np.asarray(is_gap)] = None
    return objects


def as_texts(cells: Cells) -> pa.Array:
    """Return the text of each cell, or null for a gap. Lists, records and bytes that are not text are refused."""
    if isinstance(cells, np.ndarray):
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    if pa.types.is_dictionary(cells.type):
        cells = _without_categories(cells)
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    is_spelled_by_pandas = pa.types.is_temporal(cells.type) or isinstance(cells.type, pa.BaseExtensionType)
    if is_spelled_by_pandas and not are_fine_times(cells):
        values = cells.to_pandas()
        if values.dtype == object:
            return as_texts(np.array(cells.to_pylist(), object))
        return as_texts(as_cells(values.astype("string")))
    try:
        return cells.cast(pa.string()).combine_chunks()
    except pa.ArrowException:
        raise InputError(f"Values of the type {cells.type} cannot be written as text. Write Parquet.") from None


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Return a table that has no index in pandas. Integers and booleans with gaps keep their type."""
    for position, field in enumerate(table.schema):
        if are_fine_times(table[position]):
            table = table.set_column(position, field.name, as_texts(table[position]))
        # Polars' categories, which PyArrow 21 cannot convert
        if pa.types.is_dictionary(field.type) and pa.types.is_unsigned_integer(field.type.index_type):
            signed = pa.dictionary(pa.int64(), field.type.value_type, field.type.ordered)
            table = table.set_column(position, field.name, table[position].cast(signed))
    frame = table.to_pandas(date_as_object=False)
    for position, cells in enumerate(table.columns):
        is_whole = pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type)
        if is_whole and cells.null_count and isinstance(frame.dtypes.iloc[position], np.dtype):
            values = pd.array(cells.fill_null(pa.scalar(0).cast(cells.type)).to_numpy())
            values[np.asarray(cells.is_null())] = pd.NA
            frame.isetitem(position, values)
    return frame


def with_gaps_for(cells: pa.ChunkedArray, missing: Collection[str]) -> pa.ChunkedArray:
    """Return a column of numbers or text in which the cells that some texts stand for, such as "-999", are null."""
    if not missing:
        return cells
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if is_text(kind):
        cells = cells.cast(pa.large_string())
        is_gap = pc.is_in(cells, pa.array(missing, pa.large_string()))
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        numbers = pd.to_numeric(list(missing), errors="coerce")
        precision = np.float32 if kind == pa.float32() else np.float64
        is_gap = np.isin(cells.cast(pa.float64(), safe=False).to_numpy(), numbers.astype(precision))
    else:
        return cells
    return pc.if_else(is_gap, None, cells)


def with_index_as_columns(table: pa.Table, first_row: int = 0) -> pa.Table:
    """Return some rows of a table that pandas saved, with its index as the first columns unless that only numbers rows.

    Pandas keeps an index that is a range in its notes alone, so `first_row` says where in the range these rows are.
    """
    notes = table.schema.pandas_metadata
    if not notes:
        return table
    names = {column["field_name"]: column["name"] for column in notes["columns"]}
    for level in reversed(notes["index_columns"]):
        if isinstance(level, dict):
            name = level["name"]
            cells = pa.array(level["start"] + level["step"] * (first_row + np.arange(len(table))))
        elif level in table.column_names:
            name = names[level]
            cells = table[level]
            table = table.drop_columns(level)
        else:
            continue
        if name not in (None, _ROW_NUMBERS):
            table = table.add_column(0, str(name), cells)
        elif not pa.types.is_integer(cells.type):
            table = table.add_column(0, "index", cells)
    return table.replace_schema_metadata(with_notes_on(table.schema, table.column_names))


def with_notes_on(schema: pa.Schema, names: Collection[str]) -> dict[bytes, bytes]:
    """Return a schema's metadata, in which pandas' notes give the types of only some columns, and no index."""
    metadata = dict(schema.metadata or {})
    if notes := schema.pandas_metadata:
        wanted = set(names)
        columns = [column for column in notes["columns"] if column["field_name"] in wanted]
        notes |= {"columns": columns, "index_columns": [], "column_indexes": []}
        metadata[b"pandas"] = json.dumps(notes).encode()
    return metadata


def patched(cells: pa.ChunkedArray, is_replaced: Flags, values: Cells) -> pa.ChunkedArray:
    """Return a column with `values` in some of its rows. It keeps its type, unless that cannot hold them.

    >>> counts = pa.chunked_array([[2**62 + 1, None]])
    >>> patched(counts, np.array([False, True]), pa.chunked_array([[3.0]])).to_pylist()
    [4611686018427387905, 3]
    """
    if isinstance(values, np.ndarray):
        values = pa.chunked_array([as_texts(values)])
    if pa.types.is_dictionary(values.type):
        values = _without_categories(values)
    if pa.types.is_dictionary(cells.type):
        return _patched_categories(cells.unify_dictionaries().combine_chunks(), is_replaced, values)
    if cells.type == pa.string_view():  # Arrow cannot pick rows of this type
        return as_views(patched(cells.cast(pa.large_string()), is_replaced, values))
    cells, values = _in_one_type(cells, values)
    positions = np.arange(len(cells))
    positions[is_replaced] = len(cells) + np.arange(len(values))
    return pa.chunked_array(cells.chunks + values.chunks).take(positions)


def as_views(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return text as string views. Those that PyArrow 21 makes by a cast crash it when another library reads them."""
    return pa.chunked_array([texts.to_pylist()], pa.string_view())


def _without_categories(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([chunk.dictionary_decode() for chunk in cells.chunks], cells.type.value_type)


def _patched_categories(cells: pa.DictionaryArray, is_replaced: Flags, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Keep the categories in their order, with any new ones after them."""
    categories, values = _in_one_type(pa.chunked_array([cells.dictionary]), values)
    if isinstance(categories.type, pa.BaseExtensionType):  # such as intervals, which Arrow cannot compare
        found = pd.Index(categories.to_pandas()).get_indexer(values.to_pandas())
        codes = pa.chunked_array([found])
        categories = categories.combine_chunks()
    else:
        categories = pa.chunked_array(categories.chunks + values.chunks).unique()
        codes = pc.index_in(values, categories)
    indices = patched(pa.chunked_array([cells.indices]), is_replaced, codes).combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(indices, categories, ordered=cells.type.ordered)])


def _in_one_type(cells: pa.ChunkedArray, values: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Return a column and new values for it in the column's type, or else in the first wider one that holds both."""
    kinds = [cells.type, values.type, pa.float64()]
    if pa.types.is_decimal(cells.type) and not is_text(values.type):
        places = cells.type.scale
        values = pa.chunked_array([[Decimal(f"{value:.{places}f}") for value in values.to_pylist()]])
        kinds = [cells.type, pa.decimal128(38, places), pa.decimal256(76, places)]
    elif is_text(values.type) and not is_text(cells.type):
        cells = pa.chunked_array([as_texts(cells)])
        kinds = [values.type]
    elif pa.types.is_floating(cells.type) and pa.types.is_temporal(values.type):  # as pandas leaves an empty column
        kinds = [values.type]
        if np.asarray(cells.is_null(nan_is_null=True)).all():
            cells = pa.chunked_array([pa.nulls(len(cells))])
    for kind in kinds:
        try:
            return cells.cast(kind), values.cast(kind)
        except pa.ArrowException:
            continue
    raise InputError(f"A column of the type {cells.type} cannot take the value {values[0].as_py()!r}.")
