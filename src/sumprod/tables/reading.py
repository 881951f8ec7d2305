"""Reading a table from a file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from sumprod.data.schema import refuse_duplicates
from sumprod.data.variables import Column, Variable
from sumprod.errors import CellError, FileFormatError, InputError, suggestion
from sumprod.files import PathLike
from sumprod.parallel import in_order
from sumprod.tables import columns, workbooks
from sumprod.tables.decoding import as_utf8, read_bytes
from sumprod.tables.delimited import Delimited
from sumprod.tables.grid import Grid
from sumprod.tables.numbers import decimal_hints
from sumprod.tables.spellings import MISSING, Spelling, bare_name

MAX_BYTES = 2_000_000_000  # after decompression

_ROWS_FOR_THREADS = 20_000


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

    `frame` holds the values, and `grid` the cells as they were written; Parquet has no grid.
    """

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
    ) -> None:
        _check_option("header", header, (True, False))
        _check_option("decimal", decimal, (".", ","))
        _check_option("date_order", date_order, ("dmy", "mdy"))
        self.name = Path(path).name
        self.variables = {variable.name: variable for variable in variables or ()}
        self.grid: Grid | None = None
        self.sheet_rows: list[int] | None = None
        contents = read_bytes(path, MAX_BYTES, "; read it with pandas and pass the data frame")
        if contents.startswith(b"PAR1") and (b"\0" in contents[:1000] or self.name.lower().endswith(".parquet")):
            self.frame = _parquet(contents, self.name)
            self.frame.columns = pd.Index(self._matched(list(map(str, self.frame.columns))))
            return
        if contents.startswith(workbooks.SIGNATURES):
            contents, self.sheet_rows = workbooks.sheet_as_csv(contents, sheet, self.name)
            separator, encoding = ",", "utf_8"
        source = Delimited(as_utf8(contents, encoding, self.name), separator, self.name)
        del contents
        self.grid = Grid(source, header, list(self.variables.values()))
        hints = decimal_hints((cell for row in source.head for cell in row.cells), source.separator)
        self.spelling = Spelling((*MISSING, *_listed(missing)), decimal, date_order, *hints)
        names = self._matched(self.grid.names)
        with self.placing_errors():
            self.frame = pd.DataFrame(dict(zip(names, self._values(self.grid, names, _listed(text)), strict=True)))

    def place(self, row: int) -> str:
        """Return where in the file a row of the frame is, such as `penguins.csv, line 17`."""
        if self.grid is None:
            return f"{self.name}, row {row + 1}"
        line = self.grid.line_of(row)
        return (
            f"{self.name}, line {line}" if self.sheet_rows is None else f"{self.name}, row {self.sheet_rows[line - 1]}"
        )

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
        return [name if name in self.variables else absent.pop(bare_name(name), name) for name in names]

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


def _check_option(option: str, value: object, choices: Sequence[object]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"The `{option}` option cannot be {value!r}. {suggestion(None, choices)}")


def _listed(items: Iterable[object]) -> list[str]:
    return list(map(str, [items] if isinstance(items, str | int | float) else items))


def _parquet(contents: bytes, name: str) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        frame = pyarrow.parquet.ParquetFile(pa.BufferReader(contents)).read().to_pandas(date_as_object=False)
    except (pa.ArrowException, OSError) as error:
        raise FileFormatError(f"{name} is a Parquet file that is cut short or damaged ({error}).") from None
    return frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
