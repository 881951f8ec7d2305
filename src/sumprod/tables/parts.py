"""Some rows of a file, or all of them: their cells as the file has them, and the values that those stand for."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from sumprod.data.arrow import Cells, as_frame, as_texts, with_gaps_for
from sumprod.data.parsing import columns, sheets
from sumprod.data.parsing.formulas import unguarded
from sumprod.data.parsing.spelling import bare_name
from sumprod.data.variables import Column
from sumprod.errors import CellError, FileFormatError, InputError, suggestion
from sumprod.parallel import in_order
from sumprod.tables.formats.parquet import as_table, reporting_damage
from sumprod.tables.grid import Grid, unique_names
from sumprod.tables.options import Options

_ROWS_FOR_THREADS = 20_000  # chosen by hand, as is the number below
_FEW_COLUMNS = 50


class Part:
    """Consecutive rows of a file. `grid` holds the cells as they are stored, and `frame` their values.

    With `for_learning`, numbers and dates that a sheet holds as text are read as a text file's would be.
    """

    def __init__(self, name: str, grid: Grid, options: Options, for_learning: bool = False) -> None:
        self.name = name
        self.grid = grid
        self.options = options
        self._for_learning = for_learning
        self._variables = {variable.name: variable for variable in options.variables}
        self.stored_names = unguarded(pa.array(grid.names)).to_pylist() if grid.form == "text" else grid.names
        self.names = self._frame_names()
        self._text_names = set(self.names if options.text is True else options.text)
        for unknown in sorted(self._text_names.difference(self.names)):
            raise InputError(f"{name} has no column {unknown!r}. {suggestion(unknown, self.names)}")

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The values, under unique names that are spelled as the variables' are."""
        if self.grid.form == "parquet":
            with reporting_damage(self.name):
                with_gaps = [with_gaps_for(cells, self.options.missing) for cells in self.grid.columns]
                return as_frame(as_table(replace(self.grid, columns=with_gaps))).set_axis(self.names, axis=1)
        with self.placing_errors():
            return self.values_of(self.grid.columns)

    def examples(self, position: int) -> tuple[Cells, pd.Series]:
        """Return cells that show how a column is spelled, and their values."""
        return self.grid.columns[position], self.frame.iloc[:, position]

    def place(self, row: int) -> str:
        """Return where in the file a row of the frame is, such as `penguins.csv, line 17`."""
        return self.grid.place(row)

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Give an error about a cell of the frame its place in the file."""
        try:
            yield
        except CellError as error:
            if error.place not in ("", f"row {error.row}"):  # it is about another table
                raise
            raise CellError(error.problem, error.row, self.place(error.row)) from None

    def values_of(self, cells: list[Cells]) -> pd.DataFrame:
        """Return the values of any cells of this file's columns."""

        def convert(position: int) -> Column:
            return self.column_of(self.names[position], cells[position])

        positions = range(len(cells))
        values = list(in_order(convert, positions) if len(cells[0]) > _ROWS_FOR_THREADS else map(convert, positions))
        is_wide = len(values) > _FEW_COLUMNS
        if is_wide and len({column.dtype for column in values}) == 1 and values[0].dtype.kind in "if":
            return pd.DataFrame(np.array(values).T, columns=self.names, copy=False)  # pandas is slow by the column
        return pd.DataFrame(dict(zip(self.names, values, strict=True)), copy=is_wide)

    def column_of(self, name: str, cells: Cells) -> Column:
        """Return the values of any cells of one column of a text file or a sheet."""
        spelling = self.grid.spelling
        variable = self._variables.get(name)
        if name in self._text_names:
            return columns.as_written(cells) if self.grid.form == "text" else as_texts(cells).to_pandas().array
        if self.grid.form == "sheet":
            if self._for_learning and not self._variables:
                return sheets.for_learning(name, cells, spelling)
            if variable is None and self._variables:
                return sheets.passed_along(cells, spelling)
            return sheets.as_stored(name, cells, spelling, variable)
        if variable is None and self._variables:
            return columns.passed_along(cells, spelling)
        if variable is None:
            values = columns.inferred(name, cells, spelling)
        else:
            values = columns.decoded(variable, cells, spelling)
        columns.refuse_place_as_gap(name, cells, values, spelling)
        return values

    def _frame_names(self) -> list[str]:
        """Return the names of the columns, spelled as the variables' are if only case and spaces differ."""
        names = self.stored_names
        if self.grid.form != "parquet":
            names = [unicodedata.normalize("NFC", name) for name in names]
        names = unique_names(names)
        absent = self._variables.keys() - set(names)
        if absent and not self.grid.has_header:
            return self._names_by_position(len(names))
        by_spelling = {bare_name(name): name for name in absent}
        return [
            name if name in self._variables or not absent else by_spelling.pop(bare_name(name), name) for name in names
        ]

    def _names_by_position(self, width: int) -> list[str]:
        names = list(self._variables)
        if len(names) != width:
            listed = ", ".join(names[:8]) + (" and more" if len(names) > 8 else "")
            raise FileFormatError(
                f"{self.name} has {width} columns and no header that names them, and the model has {len(names)} "
                f"variables: {listed}."
            )
        return names
