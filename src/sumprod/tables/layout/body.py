"""The rows and columns of a text file or a sheet that make up its table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Flags
from sumprod.data.arrow import Cells, is_text
from sumprod.data.parsing.numbers import with_decimal_hints
from sumprod.data.parsing.spelling import Spelling
from sumprod.errors import FileFormatError, warn
from sumprod.tables.grid import Form, Grid
from sumprod.tables.layout.footers import SumsAbove, find_stop, row_of_totals
from sumprod.tables.layout.headers import Start, find_start
from sumprod.tables.layout.records import Source
from sumprod.tables.options import Options


@dataclass(frozen=True)
class Layout:
    """What the start of a file settles for all of its blocks."""

    first: Grid  # the rows of the first block
    width: int  # the number of cells in a row
    kept: list[int]  # the positions among them of the table's columns
    keeps_empty_rows: bool


def find_layout(source: Source, form: Form, options: Options, separator: str | None, has_end: bool = True) -> Layout:
    """Return the table that starts in a source. Notes and totals are looked for only if that `has_end`."""
    if not source.head:
        raise FileFormatError(f"{source.name} is empty.")
    start = find_start(source, options)
    spelling = with_decimal_hints(options.spelling, _texts_of(source), separator or ";")
    if has_end:
        columns = _above_footer(source, start.offset, start.width, options, spelling)
    else:
        columns = source.columns(start.offset, source.end, start.width)
    kept = _kept_columns(start, columns, len(options.variables))
    names = [*(start.names or ()), *[""] * start.width]
    if start.names is not None and kept[-1] >= len(start.names):
        raise FileFormatError(
            f"The header has {len(start.names)} cells where the rows have {start.width}. Mend it, or set the "
            f"`separator` option. ({source.place(source.head[0].line)})"
        )
    grid = Grid(
        form,
        names=[names[position] for position in kept],
        columns=[columns[position] for position in kept],
        has_header=start.names is not None,
        separator=separator,
        spelling=spelling,
    )
    is_empty = _are_empty_rows(grid.columns)
    is_in_doubt = is_empty.any() or not has_end
    # An empty row is one of gaps only where every column has gaps in other rows too. Else it is there for the eye.
    have_gaps = ((_are_blank(column) & ~is_empty).any() for column in grid.columns)
    keeps_empty_rows = options.footer == 0 or len(kept) == 1 or not is_in_doubt or all(have_gaps)
    first = _placed(grid, source, start.offset, start.width, is_empty & (not keeps_empty_rows))
    return Layout(first, start.width, kept, keeps_empty_rows)


def later_rows(layout: Layout, source: Source, options: Options, sums_above: SumsAbove | None = None) -> Grid:
    """Return the rows of a further block of a file. The last block comes with `sums_above`, to check any totals."""
    if sums_above is None:
        columns = source.columns(0, source.end, layout.width)
    else:
        columns = _above_footer(source, 0, layout.width, options, layout.first.spelling, sums_above)
    for position in set(range(layout.width)).difference(layout.kept):
        if not _is_empty(columns[position]):
            raise FileFormatError(
                f"Column {position + 1} of {source.name} has no name, and values only far down. Give it a name."
            )
    grid = replace(layout.first, columns=[columns[position] for position in layout.kept])
    is_dropped = _are_empty_rows(grid.columns) & (not layout.keeps_empty_rows)
    return _placed(grid, source, 0, layout.width, is_dropped)


def _texts_of(source: Source) -> Sequence[str]:
    return list(chain.from_iterable(row.cells for row in source.head))


def _above_footer(
    source: Source, start: int, width: int, options: Options, spelling: Spelling, sums_above: SumsAbove | None = None
) -> list[Cells]:
    """Return the columns from an offset down to any notes and totals."""
    stop = find_stop(source, start, width, options.footer)
    columns = source.columns(start, stop, width)
    if options.footer is not None:
        return columns
    totals = row_of_totals(source, columns, stop, options.variables, spelling, sums_above)
    return columns if totals is None else source.columns(start, totals.start, width)


def _kept_columns(start: Start, columns: list[Cells], variables: int) -> list[int]:
    """Return the positions of the columns that have a name or a value."""
    if start.names is not None:
        names = [*start.names, *[""] * start.width]
        return [position for position, column in enumerate(columns) if names[position] or not _is_empty(column)]
    # Positions are all that names these columns, so only those at the end may go, and none that a variable needs.
    needed = variables if variables <= start.width else 0
    last = next((position for position in reversed(range(start.width)) if not _is_empty(columns[position])), 0)
    return list(range(max(last + 1, needed)))


def _placed(grid: Grid, source: Source, start: int, width: int, is_dropped: Flags) -> Grid:
    """Return a grid without some rows, which can say where the others are."""
    rows = None
    if is_dropped.any():
        rows = np.flatnonzero(~is_dropped)
        advice = "To keep them as rows of gaps, set the `footer` option to 0."
        warn(f"The empty rows of {source.name} were left out. {advice}")
        grid = replace(grid, columns=[column.take(rows) for column in grid.columns])

    def place(row: int) -> str:
        return source.place(source.line_of(row if rows is None else int(rows[row]), start, width))

    return replace(grid, place=place)


def _are_blank(cells: Cells) -> Flags:
    if isinstance(cells, np.ndarray):
        return np.array([cell is None or (isinstance(cell, str) and cell.isspace()) for cell in cells], bool)
    blank: pa.ChunkedArray = pc.utf8_is_space(cells).fill_null(True) if is_text(cells.type) else cells.is_null()
    return np.array(blank, bool)


def _is_empty(cells: Cells) -> bool:
    if isinstance(cells, pa.ChunkedArray) and len(cells) and str(cells[0].as_py() or "").strip():
        return False  # the first cell nearly always tells
    return bool(_are_blank(cells).all())


def _are_empty_rows(columns: list[Cells]) -> Flags:
    is_empty = _are_blank(columns[0])
    for column in columns[1:]:
        if not is_empty.any():
            break
        is_empty &= _are_blank(column)
    return is_empty
