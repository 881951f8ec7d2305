"""The cells to write for a changed table: those of its file, in which only the ones that changed are replaced."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Flags
from sumprod.data.arrow import Cells, as_cells, as_texts, is_text, patched
from sumprod.data.parsing.formulas import guarded
from sumprod.data.parsing.imitation import spelled_like
from sumprod.data.parsing.numbers import EXACT_INTEGERS
from sumprod.data.parsing.spelling import matches
from sumprod.errors import InputError
from sumprod.tables.grid import Form, Grid
from sumprod.tables.parts import Part


def rewritten(original: Part, changed: pd.DataFrame, form: Form) -> Grid:
    """Return the cells for a file of some form. `changed` may have further columns after the original's."""
    grid = original.grid
    width = len(grid.columns)
    if len(changed) != len(grid) or changed.columns[:width].tolist() != original.names:
        raise InputError(f"The table to write must have the rows and the columns of {original.name}.")
    stays_text = grid.form == form == "text"
    columns = [_column(original, position, changed.iloc[:, position], form) for position in range(width)]
    for _, values in changed.iloc[:, width:].items():
        columns.append(_added_texts(values, grid) if stays_text else as_cells(values))
    added_names = list(map(str, changed.columns[width:]))
    names = original.stored_names if grid.has_header else original.names
    if stays_text:
        names = grid.names if grid.has_header else guarded(pa.array(names)).to_pylist()
        added_names = guarded(pa.array(added_names, pa.string())).to_pylist()
    return replace(
        grid,
        form="text" if stays_text else "frame",
        names=[*names, *added_names],
        columns=columns,
        has_header=grid.has_header or bool(added_names) or form != grid.form,
    )


def _column(original: Part, position: int, after: pd.Series, form: Form) -> Cells:
    cells = original.grid.columns[position]
    is_mixed = isinstance(cells, np.ndarray)
    if (original.grid.form == "text" and form != "text") or (is_mixed and form == "parquet"):
        return _typed(after, cells)
    is_changed = _differs(original.frame.iloc[:, position], after)
    if not is_changed.any():
        return cells
    values = after[is_changed]
    if isinstance(cells, np.ndarray):
        cells = cells.copy()
        cells[is_changed] = values.astype(object).where(values.notna(), None)
        return cells
    if not is_text(cells.type) or original.grid.form == "parquet":
        return patched(cells, is_changed, as_cells(values))
    texts = spelled_like(values, *original.examples(position), original.grid.spelling)
    if original.grid.form == "text" and values.dtype.kind == "O":
        safe = guarded(texts)
        if safe is not texts:  # a state that the file has without a guard is written as the file has it
            texts = pc.if_else(pc.is_in(texts, cells.unique()), texts, safe)
    return patched(cells, is_changed, pa.chunked_array([texts]))


def _typed(values: pd.Series, cells: Cells) -> Cells:
    """Return values that were read from some cells. Whole numbers that are floats only for their gaps are integers."""
    if values.dtype.kind == "f":
        numbers = values.dropna()
        are_whole = len(numbers) and (numbers % 1 == 0).all() and numbers.abs().max() < EXACT_INTEGERS
        if are_whole and not matches(as_texts(cells), r"[.,]00?\b").any():
            return pa.chunked_array([pa.array(values, pa.int64())])
    return as_cells(values)


def _added_texts(values: pd.Series, grid: Grid) -> pa.ChunkedArray:
    """Return a new column of a text file, with that file's decimal mark."""
    texts = as_texts(as_cells(values))
    if values.dtype.kind == "f" and (grid.spelling.decimal or grid.spelling.decimal_with_comma) == ",":
        texts = pc.replace_substring(texts, ".", ",")
    return pa.chunked_array([guarded(texts) if values.dtype.kind == "O" else texts])


def _differs(before: pd.Series, after: pd.Series) -> Flags:
    """Return which cells have been filled, emptied or changed."""
    was_known = before.notna().to_numpy()
    is_known = after.notna().to_numpy()
    differs = was_known != is_known
    in_both = was_known & is_known
    old, new = before[in_both], after[in_both]
    if old.dtype != new.dtype or isinstance(old.dtype, pd.CategoricalDtype):
        old, new = old.astype(object), new.astype(object)
    if not old.array.equals(new.array):
        differs[in_both] = np.asarray(old.array != new.array, bool)
    return differs
