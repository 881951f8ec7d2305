"""Reading a table from a file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd

from sumprod import limits
from sumprod.data.schema import Schema, refuse_duplicates
from sumprod.data.variables import Column, Variable
from sumprod.decoding import as_utf8
from sumprod.errors import CellError, FileFormatError, InputError, require_type, suggestion
from sumprod.files import PathLike, as_path, read_bytes
from sumprod.parallel import in_order
from sumprod.tables import columns, workbooks
from sumprod.tables.delimited import Delimited
from sumprod.tables.grid import Grid
from sumprod.tables.numbers import decimal_hints
from sumprod.tables.parquet import TOO_LARGE, is_parquet, read_parquet
from sumprod.tables.spellings import MISSING, Spelling, bare_name

_OPTIONS = ("header", "variables", "separator", "decimal", "date_order", "missing", "text", "encoding", "sheet")
_ROWS_FOR_THREADS = 20_000
_FEW_COLUMNS = 50
_OTHER_KINDS = {
    "JSON": re.compile(rb'\s*+(?:\[\s*+)?\{\s*+"[^"]*+"\s*+:'),
    "HTML or XML": re.compile(rb"(?i)\s*+<(?:\?xml|!doctype|html|table)\b"),
    "Weka's ARFF": re.compile(rb"(?i)(?:\s|%[^\n]*+)*+@relation\s"),
    "a file of SPSS, Stata or SAS": re.compile(rb"\$FL[23]@|<stata_dta>|HEADER RECORD\*|\0{12}\xc2\xea\x81"),
    "compressed with bzip2, xz or Zstandard": re.compile(rb"BZh\d1AY&SY|\xfd7zXZ|\(\xb5/\xfd"),
}


def read_table(
    path: PathLike, *, header: bool | None = None, variables: Iterable[Variable] | None = None, **options: Any
) -> pd.DataFrame:
    """Return the table in a file: delimited text, perhaps gzipped, or Parquet or Excel.

    The file's layout and each column's type are found from its contents. Where they are ambiguous, the error names
    the option that settles them:

    - `header`: whether the first row holds names. Without one, the columns are named "0", "1" and so on.
    - `variables`: a model's variables, by which their columns are read, so that states such as "NA" survive.
    - `separator`: one character, or " " for any run of spaces.
    - `decimal`: "." or ",".
    - `date_order`: "dmy" or "mdy", for dates such as 01/02/2024.
    - `missing`: further spellings of a missing value, such as ["-999"].
    - `text`: columns to keep as they are written, in which only an empty cell is missing.
    - `encoding`: such as "cp1250", for text that is not Unicode.
    - `sheet`: the name of a sheet in a workbook; the default is the first that holds a table.
    """
    return TableFile(path, header=header, variables=variables, **options).frame


class TableFile:
    """A table that has been read, which still knows where each row came from. It takes the options of `read_table`.

    `frame` holds the values, and `grid` the cells as they were written; Parquet has no grid. `contents` is read in
    place of the file.
    """

    sheet_rows: list[int] | None = None  # of a workbook: the row of the sheet for each line of the grid
    _has_end = True  # whether the contents reach the end of the file

    def __init__(
        self,
        path: PathLike,
        *,
        header: bool | None = None,
        variables: Iterable[Variable] | None = None,
        separator: str | None = None,
        decimal: Literal[".", ","] | None = None,
        date_order: Literal["dmy", "mdy"] | None = None,
        missing: Iterable[str] = (),
        text: Iterable[str] = (),
        encoding: str | None = None,
        sheet: str | None = None,
        contents: bytes | None = None,
        **unknown: Any,
    ) -> None:
        require_options(unknown)
        _check_option("header", header, (True, False))
        _check_option("decimal", decimal, (".", ","))
        _check_option("date_order", date_order, ("dmy", "mdy"))
        for option, value in (("separator", separator), ("encoding", encoding), ("sheet", sheet)):
            require_type(f"The `{option}` option", value, str | None, "text")
        self.name = as_path(path).name
        self.variables = {variable.name: variable for variable in Schema(variables or ()).variables}
        self.grid: Grid | None = None
        contents = read_bytes(path, limits.MAX_TABLE_BYTES, TOO_LARGE) if contents is None else contents
        if is_parquet(contents, self.name):
            self.frame = read_parquet(contents, self.name)
            self.frame.columns = pd.Index(self._matched(list(map(str, self.frame.columns))))
            return
        if contents.startswith(workbooks.SIGNATURES):
            contents, self.sheet_rows = workbooks.sheet_as_csv(contents, sheet, self.name)
            separator, encoding = ",", "utf_8"
        elif kind := next((kind for kind, start in _OTHER_KINDS.items() if start.match(contents[:10_000])), None):
            advice = "Save it as CSV, or read it with pandas and pass the data frame."
            raise FileFormatError(f"{self.name} is {kind}, which is not read as a table. {advice}")
        source = Delimited(as_utf8(contents, encoding, self.name), separator, self.name)
        del contents
        missing = _listed(missing)
        self.grid = Grid(source, header, list(self.variables.values()), missing, self._has_end)
        hints = decimal_hints(chain.from_iterable(row.cells for row in source.head), source.separator)
        self.spelling = Spelling((*MISSING, *missing), decimal, date_order, *hints)
        names = self._matched(self.grid.names)
        with self.placing_errors():
            self.frame = frame_of(names, list(self._values(self.grid, names, _listed(text))))

    def place(self, row: int) -> str:
        """Return where in the file a row of the frame is, such as `penguins.csv, line 17`."""
        if self.grid is None:
            return f"{self.name}, row {row + 1}"
        line = self.grid.line_of(row)
        return f"{self.name}, row {self.sheet_rows[line - 1]}" if self.sheet_rows else f"{self.name}, line {line}"

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Give an error about a cell of the frame its place in the file."""
        try:
            yield
        except CellError as error:
            if error.place not in ("", f"row {error.row}"):  # it is about another table
                raise
            raise CellError(error.problem, error.row, self.place(error.row)) from None

    def _matched(self, names: list[str]) -> list[str]:
        """Return the names of the columns, spelled as the variables' are if only case and spaces differ."""
        try:
            refuse_duplicates(names, "columns")
        except InputError as error:
            raise FileFormatError(f"{error} ({self.name})") from None
        absent = {bare_name(name): name for name in self.variables.keys() - set(names)}
        return [name if name in self.variables or not absent else absent.pop(bare_name(name), name) for name in names]

    def _values(self, grid: Grid, names: list[str], text: list[str]) -> Iterator[Column]:
        for name in text:
            if name not in names:
                raise InputError(f"{self.name} has no column {name!r}. {suggestion(name, names)}")

        def convert(position: int) -> Column:
            name, cells = names[position], grid.columns[position]
            if name in text:
                return columns.as_written(cells)
            if name in self.variables:
                return columns.decoded(self.variables[name], cells, self.spelling)
            if not self.variables:
                return columns.inferred(name, cells, self.spelling)
            try:  # the model only passes this column along, so it is changed little and never refused
                return columns.inferred(name, cells, self.spelling._replace(missing=("",)), merge=False)
            except CellError:
                return columns.as_written(cells)

        positions = range(len(names))
        return in_order(convert, positions) if len(grid.columns[0]) > _ROWS_FOR_THREADS else map(convert, positions)


def frame_of(names: list[str], values: list[Column]) -> pd.DataFrame:
    """Return a frame of some columns. Many of one type go in as one block, as pandas is slow by the column."""
    if len(values) > _FEW_COLUMNS and len({c.dtype for c in values}) == 1 and values[0].dtype.kind in "if":
        return pd.DataFrame(np.array(values).T, columns=names, copy=False)
    return pd.DataFrame(dict(zip(names, values, strict=True)), copy=len(values) > _FEW_COLUMNS)


def require_options(options: Iterable[str]) -> None:
    """Raise unless `read_table` has all of some options."""
    for option in options:
        if option not in _OPTIONS:
            raise InputError(f"There is no option `{option}` for reading a table. {suggestion(option, _OPTIONS)}")


def _check_option(option: str, value: object, choices: Sequence[object]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"The `{option}` option cannot be {value!r}. {suggestion(None, choices)}")


def _listed(items: Iterable[object]) -> list[str]:
    return list(map(str, items if isinstance(items, Iterable) and not isinstance(items, str) else [items]))
