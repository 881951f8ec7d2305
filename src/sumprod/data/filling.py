"""Writing guesses into a copy of the caller's table, which otherwise stays as it was."""

from typing import Any

import numpy as np
import pandas as pd

from sumprod.arrays import Flags, Floats
from sumprod.data.rows import Rows
from sumprod.data.variables import Column, Date, Real, Variable


def filled(rows: Rows, guesses: Floats) -> Any:
    """Return a table of the caller's kind with the cells in `guesses`, as variables by rows, where they are not NaN.

    A variable that has no column in a data frame gets one at the end.
    """
    if rows.frame is None:
        return _filled_matrix(rows, guesses)
    columns = [column for _, column in rows.frame.reset_index(drop=True).items()]
    added = []
    for variable, place, cells in zip(rows.schema.variables, rows.columns, guesses, strict=True):
        if place < 0:
            columns.append(pd.Series(variable.decode(cells)))
            added.append(variable.name)
        elif (known := ~np.isnan(cells)).any():
            columns[place] = _filled_column(columns[place], known, variable.decode(cells[known]), variable)
    frame = pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(rows.count))
    frame.index = rows.index
    frame.columns = rows.frame.columns.append(pd.Index(added)) if added else rows.frame.columns
    return _like(rows.table, frame)


def _filled_column(column: pd.Series, known: Flags, values: Column, variable: Variable) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(pd.Index(values).unique().difference(column.cat.categories, sort=False))
    elif known.all():
        return pd.Series(values)
    elif isinstance(variable, Date) and pd.api.types.is_string_dtype(column.dropna()):
        values = pd.Series(values).astype(str).to_numpy()
    elif column.dtype == np.float32 and isinstance(variable, Real):
        values = values.astype(np.float32)
    result = column.copy()
    try:
        result.iloc[known] = values
    except (TypeError, ValueError):  # the column's type cannot hold the values, such as fractions among integers
        result = column.astype(object)
        result.iloc[known] = np.asarray(values, object)
        result = result.infer_objects()
    return result


def _filled_matrix(rows: Rows, guesses: Floats) -> np.ndarray:
    matrix = rows.matrix.copy()
    for position, (variable, cells) in enumerate(zip(rows.schema.variables, guesses, strict=True)):
        if (known := ~np.isnan(cells)).any():
            values = np.asarray(variable.decode(cells[known]))
            if not (matrix.dtype.kind == "f" and values.dtype.kind in "biuf"):
                matrix = matrix.astype(object, copy=False)
            matrix[known, position] = values
    return matrix


def _like(table: Any, frame: pd.DataFrame) -> Any:
    if isinstance(table, pd.DataFrame | pd.Series | dict | list | tuple):
        return frame
    import narwhals
    import pyarrow

    original = narwhals.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(original, narwhals.DataFrame):
        return frame
    converted = narwhals.from_arrow(
        pyarrow.Table.from_pandas(frame, preserve_index=False), backend=original.implementation
    )
    return converted.to_native()
