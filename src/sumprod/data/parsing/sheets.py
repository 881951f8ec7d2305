"""The values of a workbook's column. Cells have types of their own there, so only text is ever parsed."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.data.arrow import Cells, as_cells, emptied, is_text, with_gaps_for
from sumprod.data.parsing import columns
from sumprod.data.parsing.distinct import Distinct
from sumprod.data.parsing.formulas import guarded
from sumprod.data.parsing.spelling import GAP_MARKS, SPREADSHEET_ERRORS, Spelling, among, matches
from sumprod.data.variables import Column, Discrete, Variable
from sumprod.errors import CellError

_ISO_DATE = r"^\d{4}-\d\d-\d\d(?: \d\d:[\d:.+-]+)?$"
# A sheet has no type for a time with a zone, before March 1900 or finer than a millisecond, so these are text there.
_BEYOND_SHEETS = r":\d\d(?:\.\d+)?[+-][\d:]+$|^(?:0|1[0-8]|1900-0[12])|:\d\d\.\d{6,9}$"


def as_stored(name: str, cells: Cells, spelling: Spelling, variable: Variable | None = None) -> Column:
    """Return a column with the type of its cells. Text among numbers or dates is read as one of them, or as a gap."""
    if isinstance(cells, np.ndarray):
        return _mixed(name, cells, spelling, variable)
    if not is_text(cells.type):
        return _typed(cells, spelling)
    if variable is not None:
        return columns.decoded(variable, guarded(cells), spelling)  # which undoes the guards
    is_gap = among(pc.utf8_trim_whitespace(cells), ("", *SPREADSHEET_ERRORS, *spelling.missing))
    texts = cells.filter(~is_gap).drop_null()
    if len(texts) and matches(texts, _ISO_DATE).all() and matches(texts, _BEYOND_SHEETS).all():
        return columns.as_dates(name, Distinct(cells, spelling.gaps), spelling)
    return pc.if_else(is_gap, None, cells).to_pandas().array


def passed_along(cells: Cells, spelling: Spelling) -> Column:
    """Return a column that a model does not use. It is never refused."""
    try:
        values = as_stored("", cells, spelling)
    except CellError:
        return cells if isinstance(cells, np.ndarray) else cells.to_pandas().array
    return cells if isinstance(cells, np.ndarray) and values.dtype == object else values


def for_learning(name: str, cells: Cells, spelling: Spelling) -> Column:
    """Return a column as `as_stored` does, but with dates and numbers that were typed in as text read as such."""
    if isinstance(cells, np.ndarray) or not is_text(cells.type):
        return as_stored(name, cells, spelling)
    values = columns.inferred(name, cells, spelling)
    if values.dtype.kind == "O":
        return as_stored(name, cells, spelling)
    texts = pc.if_else(np.asarray(pd.isna(values)), None, cells)
    could_be_codes = values.dtype.kind in "if" and matches(texts, r"\d{3}").any() and not matches(texts, r"\D").any()
    return texts.to_pandas().array if could_be_codes else values


def _typed(cells: pa.ChunkedArray, spelling: Spelling) -> Column:
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("us"))
    if pa.types.is_null(cells.type):
        cells = cells.cast(pa.float64())
    if pa.types.is_boolean(cells.type) and cells.null_count:
        return pd.array(cells.to_pylist(), "boolean")
    return with_gaps_for(cells, spelling.missing).to_pandas().to_numpy(copy=True)


def _mixed(name: str, cells: np.ndarray, spelling: Spelling, variable: Variable | None) -> Column:
    """Return a column whose cells have several types: as one type if its text allows, and else as it is."""
    holds_text = np.array([isinstance(cell, str) for cell in cells])
    texts = pa.chunked_array([emptied(cells, ~holds_text)], pa.string())
    others = as_cells(emptied(cells, holds_text))
    distinct = Distinct(texts, spelling.gaps)
    if not isinstance(others, np.ndarray) and not isinstance(variable, Discrete):
        values = _typed(others, spelling)
        if distinct.are_among(GAP_MARKS).all():
            return values
        parsed = _parsed_like(values, name, distinct, spelling)
        if parsed is not None:
            return pd.Series(parsed).where(holds_text, values).array
    states = variable.states if isinstance(variable, Discrete) else ()
    gaps = {*spelling.gaps, *GAP_MARKS}.difference(states)
    return emptied(cells, among(pc.utf8_trim_whitespace(texts), gaps))


def _parsed_like(values: Column, name: str, distinct: Distinct, spelling: Spelling) -> Column | None:
    """Return the text of a column in the type of its other cells, or None if it is mostly something else."""
    if values.dtype.kind in "if":
        return columns.as_numbers(name, distinct, spelling, others=values[~np.isnan(values)])
    if values.dtype.kind != "M":
        return None
    words = distinct.counts()[~matches(distinct.texts, r"\d")].sum()
    if words > pd.notna(values).sum():
        return None
    dates = columns.as_dates(name, distinct, spelling)
    return dates if dates.tz is None else None
