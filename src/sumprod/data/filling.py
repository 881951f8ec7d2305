"""Writing guesses into a copy of the caller's table, which otherwise stays as it was."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd

from sumprod.arrays import Flags, Floats
from sumprod.data.rows import Rows, as_narwhals
from sumprod.data.variables import Column, Date, Discrete, Real, State, Variable


def filled(rows: Rows, guesses: Floats) -> Any:
    """Return a table of the caller's kind with the cells in `guesses`, as variables by rows, where they are not NaN.

    A variable that has no column in a data frame gets one at the end. An unknown state that was summed out stays.
    """
    if rows.frame is None:
        return _filled_matrix(rows, guesses)
    frame, changed, added = rows.frame, {}, {}
    is_known = ~np.isnan(guesses)
    for position in np.flatnonzero(is_known.any(axis=1) | np.less(rows.columns, 0)).tolist():
        variable, place, known = rows.schema.variables[position], rows.columns[position], is_known[position]
        if place < 0:
            added[variable.name] = variable.decode(guesses[position])
        elif (known := known & np.asarray(pd.isna(column := rows.arrays[place]))).any():
            changed[place] = _filled_values(column, known, guesses[position, known], variable)
    if (foreign := as_narwhals(rows.table)) is not None:
        new = {foreign.columns[place]: own for place, own in changed.items()} | added
        return _filled_foreign(foreign, {name: pd.Series(own) for name, own in new.items()})
    numbered = pd.RangeIndex(rows.count)
    result = pd.DataFrame(changed | dict(enumerate(added.values(), frame.shape[1])), numbered, copy=False)
    if kept := [place for place in range(frame.shape[1]) if place not in changed]:
        old = frame.take(kept, axis=1).set_axis(kept, axis=1).set_axis(numbered)
        result = pd.concat([old, result], axis=1)
    result = result.sort_index(axis=1).set_axis(rows.index)
    return result.set_axis(frame.columns.append(pd.Index(list(added))) if added else frame.columns, axis=1)


def _filled_values(column: Column, known: Flags, cells: Floats, variable: Variable) -> Column | pd.Series:
    """Return a column with some cells filled. The two commonest kinds are spared the cost of a Series."""
    if column.dtype == np.float64 and (isinstance(variable, Real) or not known.all()):
        values = np.asarray(variable.decode(cells))
        if values.dtype.kind in "if" and np.abs(values).max() < 2.0**53:
            result = column.copy()
            result[known] = values
            return result
    elif isinstance(variable, Discrete) and column.dtype == variable.labels.dtype == "str":
        places = np.arange(len(column))
        places[known] = len(column) + cells
        return column._concat_same_type([column, variable.labels.array]).take(places)
    elif column.dtype.kind != "O" and known.all():
        return _values_like(column, cells, variable)
    return _filled_column(pd.Series(column, dtype=column.dtype), known, cells, variable)


def _filled_column(column: pd.Series, known: Flags, cells: Floats, variable: Variable) -> pd.Series:
    values = _values_like(column, cells, variable)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(pd.Index(values).unique().difference(column.cat.categories, sort=False))
    elif known.all():
        return pd.Series(values)
    result = column.copy()
    try:
        result.iloc[known] = values
    except (TypeError, ValueError):  # the column's type cannot hold the values, such as fractions among integers
        result = column.astype(object)
        result.iloc[known] = np.asarray(values, object)
        result = result.infer_objects()
    return result


def _values_like(column: Column, cells: Floats, variable: Variable) -> Column:
    """Return the values of some cells, of the type that the column's other values have."""
    values = variable.decode(cells)
    if column.dtype.kind != "O":
        return values.astype(np.float32) if column.dtype == np.float32 and isinstance(variable, Real) else values
    if isinstance(variable, Discrete):
        if isinstance(column.dtype, pd.StringDtype):
            return values
        # Intervals, periods and the like are states by their text.
        found = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column.dropna().unique()
        own = {variable.encode_one(value, "missing"): value for value in found.tolist() if not isinstance(value, State)}
        return np.array(list(map(own.get, cells, values)), object) if own else values
    content = pd.api.types.infer_dtype(column.dropna())
    if content == "string":
        return pd.Series(values).astype(str).to_numpy()
    return values.date if content == "date" and isinstance(variable, Date) else values


def _filled_matrix(rows: Rows, guesses: Floats) -> np.ndarray:
    matrix = rows.matrix.copy()
    for position, (variable, cells) in enumerate(zip(rows.schema.variables, guesses, strict=True)):
        if (known := ~np.isnan(cells) & pd.isna(matrix[:, position])).any():
            values = np.asarray(variable.decode(cells[known]))
            if not (matrix.dtype.kind == "f" and values.dtype.kind in "biuf"):
                matrix = matrix.astype(object, copy=False)
            matrix[known, position] = values
    return matrix


def _filled_foreign(frame: Any, columns: dict[str, pd.Series]) -> Any:
    """Return a Polars or Arrow table with some columns filled. Pandas would turn its integers with gaps into floats."""
    import narwhals
    import pyarrow
    import pyarrow.compute

    for name, column in columns.items():
        cells, dtype = pyarrow.array(column), frame.schema.get(name)
        if dtype is not None and (dtype.is_numeric() or dtype.is_temporal()):
            old = frame[name].to_arrow()
            with contextlib.suppress(pyarrow.ArrowInvalid):  # the type cannot hold the guesses, such as fractions
                guesses = pyarrow.array(column.where(np.asarray(old.is_null(nan_is_null=True))))
                cells = pyarrow.compute.if_else(guesses.is_valid(), guesses.cast(old.type), old)
        elif dtype == narwhals.String and pd.api.types.is_string_dtype(column):
            cells = cells.cast(frame[name].to_arrow().type)
        series = narwhals.from_arrow(pyarrow.table({name: cells}), backend=frame.implementation)[name]
        is_listed = dtype == narwhals.Enum and set(column.dropna()) <= set(dtype.categories)
        frame = frame.with_columns(series.cast(narwhals.String).cast(dtype) if is_listed else series)
    return frame.to_native()
