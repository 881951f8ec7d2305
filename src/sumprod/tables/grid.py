"""The cells of a table as text, without the titles, empty rows and totals around them."""

from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Flags
from sumprod.data.variables import Discrete, Variable
from sumprod.errors import FileFormatError
from sumprod.tables.delimited import Delimited
from sumprod.tables.footers import drop_notes, without_totals
from sumprod.tables.headers import find_start
from sumprod.tables.spellings import bare_name, unguarded


class Grid:
    """Named columns of text. A column without a name is named by its position, or dropped if it is also empty.

    `missing` has the caller's own spellings of a gap. Notes and totals are looked for only if the source `has_end`.
    """

    def __init__(
        self,
        source: Delimited,
        header: bool | None,
        variables: Sequence[Variable],
        missing: Collection[str],
        has_end: bool,
    ) -> None:
        if not source.head:
            raise FileFormatError(f"{source.name} is empty.")
        self.source, self._variables = source, variables
        if has_end:
            drop_notes(source)
        self.header, self.first, width = find_start(source, header, variables, missing)
        names = unguarded(pa.array(self.header.cells)).to_pylist() if self.header else []
        if self.first is None:
            self.columns = [pa.chunked_array([], pa.string())] * len(names)
        else:
            self.columns = without_empty_rows(source.columns(self.first, width))
        if self.header and self.first and (any(names[width:]) or not all(map(is_empty, self.columns[len(names) :]))):
            raise source.refuse_width(self.header if len(source.head) > 2 else self.first, width)
        names += [""] * (len(self.columns) - len(names))
        kept = [position for position, column in enumerate(self.columns) if names[position] or not is_empty(column)]
        if not self.header:  # positions are all that names these columns, so only those at the end may go
            kept = list(range(max(kept[-1] + 1, len(variables) if len(variables) <= width else 0)))
        self.width, self.kept = width, kept  # the cells in a row of the file, and the places of the columns among them
        self.names = [names[position] or str(position) for position in kept]
        self.columns = [self.columns[position] for position in kept]
        if variables and not self.header:
            self._name_by(variables)
        if has_end:
            self.drop_totals()

    def drop_totals(self) -> None:
        """Leave out any last rows of totals, unless the first column's variable has their labels as states."""
        label = bare_name(self.names[0])
        states = [v.states for v in self._variables if isinstance(v, Discrete) and bare_name(v.name) == label]
        self.columns = without_totals(self.columns, self.source.name, states[0] if states else ())

    def line_of(self, row: int) -> int:
        """Return the line on which a row starts. This reads the file again, so it is for messages."""
        lines = (record.line for record in self.source.records() if self.first and record.line >= self.first.line)
        return next(islice(lines, row, None))

    def _name_by(self, variables: Sequence[Variable]) -> None:
        names = [variable.name for variable in variables]
        if set(names) <= set(self.names):  # the model was learned from a table without a header
            return
        if len(names) != len(self.names):
            raise FileFormatError(
                f"{self.source.name} has {len(self.names)} columns and no header that names them, and the model has "
                f"{len(names)} variables: {', '.join(names[:8])}{' and more' if len(names) > 8 else ''}."
            )
        self.names = names


def _blanks(cells: pa.ChunkedArray) -> Flags:
    return np.array(pc.utf8_is_space(cells).fill_null(True))


def is_empty(cells: pa.ChunkedArray) -> bool:
    """Return whether a column holds nothing but spaces."""
    return not (cells[0].as_py() or "").strip() and bool(_blanks(cells).all()) if len(cells) else True


def without_empty_rows(columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """Return the columns without the rows that are empty in all."""
    empty = _blanks(columns[0])
    for column in columns[1:]:
        if not empty.any():
            return columns
        empty &= _blanks(column)
    kept = pa.array(~empty)
    return [column.filter(kept) for column in columns] if empty.any() else columns
