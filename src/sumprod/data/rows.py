"""Batches of rows, from arrays and data frames, encoded one chunk at a time."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Integers
from sumprod.data.schema import Schema, refuse_duplicates
from sumprod.data.variables import Column, Unknown
from sumprod.errors import CellError, InputError, suggestion
from sumprod.jit import kernel

Table = Any  # a pandas, Polars or Arrow table, a two-dimensional array, or one row as a mapping

NATIVE_DTYPES = frozenset(map(np.dtype, ["f8", "f4", "i8", "i4", "u1"]))


@kernel
def transpose(matrix: np.ndarray, range_sizes: Integers, cells: Floats) -> bool:
    """Copy rows by variables into variables by rows. Return whether all are finite and, in a range, legal states."""
    legal = True
    for first in range(0, len(matrix), 64):
        for variable in range(len(range_sizes)):
            source, target = matrix[first : first + 64, variable], cells[variable, first : first + 64]
            for row in range(len(target)):
                target[row] = source[row]
            size = range_sizes[variable]
            low, high = (0.0, size - 1.0) if size else (-np.finfo(np.float64).max, np.finfo(np.float64).max)
            for row in range(len(target)):
                cell = target[row]
                legal &= not ((cell < low) | (cell > high) | ((size > 0) & (cell > np.floor(cell))))
    return legal


def as_pandas(table: Table) -> pd.DataFrame | None:
    """Return any kind of data frame, or one row given as a mapping, as a pandas one; return None for an array."""
    if isinstance(table, np.ndarray):
        return None
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, pd.Series):
        return table.to_frame().T.infer_objects()
    if isinstance(table, Mapping):
        if all(map(pd.api.types.is_scalar, table.values())):
            return pd.DataFrame([table])
        for name, column in table.items():
            if not (pd.api.types.is_scalar(column) or np.ndim(column) == 1):
                raise InputError(f"Rows hold plain values, and {name} is {column!r}. For an event, use log_prob_of.")
        return pd.DataFrame(table)
    if isinstance(table, list | tuple):
        return pd.DataFrame(table) if table and isinstance(table[0], Mapping) else None
    return None if (frame := as_narwhals(table)) is None else frame.to_pandas()


def as_narwhals(table: Table) -> Any:
    """Return a data frame of another library than pandas, such as Polars, in a common wrapper; or else None."""
    if isinstance(table, pd.DataFrame | pd.Series | Mapping | list | tuple):
        return None
    import narwhals

    frame = narwhals.from_native(table, eager_only=True, pass_through=True)
    return frame if isinstance(frame, narwhals.DataFrame) else None


def check_unknown(unknown: str) -> None:
    """Raise unless `unknown` names a way to treat unknown states."""
    if unknown not in ("error", "missing"):
        raise InputError(f"unknown={unknown!r} is not an option. {suggestion(unknown, get_args(Unknown))}")


class Rows:
    """A table matched to a schema: a data frame by column name, an array by position.

    A variable without a column is missing in every row. Other columns are ignored, unless one might be the misspelt
    name of such a variable.
    """

    def __init__(self, table: Table, schema: Schema, unknown: Unknown = "error") -> None:
        check_unknown(unknown)
        self.table, self.schema, self.unknown = table, schema, unknown
        self.frame = as_pandas(table)
        if self.frame is None:
            self.matrix = _as_matrix(table, len(schema))
            self.count = len(self.matrix)
        else:
            self.columns = _match_columns(self.frame, schema)
            self.count = len(self.frame)
            dtypes = set(self.frame.dtypes)
            is_matrix = len(dtypes) == 1 and dtypes <= NATIVE_DTYPES and min(self.columns, default=0) >= 0
            self._arrays = None if is_matrix else [_values(column) for _, column in self.frame.items()]

    @property
    def index(self) -> pd.Index:
        """The caller's index, or the row numbers of an array."""
        return pd.RangeIndex(self.count) if self.frame is None else self.frame.index

    def cells(self, start: int = 0, stop: int | None = None) -> Floats:
        """Return the cells of a range of rows, as variables by rows."""
        stop = self.count if stop is None else min(stop, self.count)
        cells = np.empty((len(self.schema), stop - start))
        try:
            if self.frame is None:
                self._encode_matrix(self.matrix[start:stop], cells)
            elif self._arrays is None:
                self._encode_matrix(self.frame.iloc[start:stop].to_numpy()[:, self.columns], cells)
            else:
                for variable, column, target in zip(self.schema.variables, self.columns, cells, strict=True):
                    target[:] = (
                        np.nan if column < 0 else variable.encode(self._arrays[column][start:stop], self.unknown)
                    )
        except CellError as error:
            row = start + error.row
            raise CellError(error.problem, row, f"row {self.index[row]}") from None
        return cells

    def _encode_matrix(self, matrix: np.ndarray, cells: Floats) -> None:
        schema = self.schema
        if matrix.dtype not in NATIVE_DTYPES and matrix.dtype.kind in "biuf":
            matrix = matrix.astype(float)
        is_legal = matrix.dtype in NATIVE_DTYPES and transpose(matrix, schema.range_sizes, cells)
        for position in schema.recoded if is_legal else range(len(schema)):
            cells[position] = schema.variables[position].encode(matrix[:, position], self.unknown)


def _values(column: pd.Series) -> Column:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _as_matrix(table: Table, width: int) -> np.ndarray:
    if isinstance(table, np.ma.MaskedArray):
        table = np.ma.filled(table.astype(float if table.dtype.kind in "biuf" else object), np.nan)
    # Objects keep the numbers of a mixed list from turning into text.
    matrix = np.array(table, object) if isinstance(table, list | tuple) else np.asarray(table)
    if matrix.ndim != 2 or matrix.shape[1] != width:
        found = f"an array of shape {matrix.shape}" if matrix.ndim else type(table).__name__
        raise InputError(f"Expected a data frame, or an array with one row per case and {width} columns, not {found}.")
    return matrix


def _match_columns(frame: pd.DataFrame, schema: Schema) -> list[int]:
    """Return the position in the frame of each variable's column, or -1 where it has none."""
    names = list(map(str, frame.columns.tolist()))
    refuse_duplicates(names, "columns")
    positions = {name: position for position, name in enumerate(names)}
    absent = [name for name in schema.names if name not in positions]
    if absent:
        for position, name in enumerate(names):
            if name not in schema.positions and name not in schema.left_out:
                raise InputError(
                    f"The model has no variable {name!r} (column {position + 1}), and the table lacks some that it "
                    f"has. {suggestion(name, absent)}"
                )
    return [positions.get(name, -1) for name in schema.names]


def row_weights(weights: Any, count: int) -> Floats:
    """Return checked weights for `count` rows; None gives each row a weight of one."""
    if weights is None:
        return np.ones(count)
    try:
        checked = np.array(weights, float)
    except (TypeError, ValueError):
        raise InputError("Row weights must be numbers.") from None
    if checked.shape != (count,):
        raise InputError(f"Expected one weight for each of {count} rows, not an array of shape {checked.shape}.")
    if (wrong := ~(np.isfinite(checked) & (checked >= 0))).any():
        row = int(np.argmax(wrong))
        raise InputError(f"A row weight must be finite and not negative, not {checked[row]} (row {row}).")
    if count and not checked.any():
        raise InputError("Every row weight is zero.")
    return checked
