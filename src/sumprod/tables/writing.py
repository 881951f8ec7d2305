"""Writing a table to a file or a stream, whole or in parts."""

import gzip
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pandas as pd
import pyarrow as pa

from sumprod.data.arrow import as_cells, with_index_as_columns
from sumprod.data.rows import Table, as_narwhals, as_pandas
from sumprod.errors import InputError, require_type
from sumprod.files import PathLike, as_path, ending_of, replacing
from sumprod.tables.formats.delimited_writing import header_line, row_lines
from sumprod.tables.formats.parquet import write_parquet
from sumprod.tables.formats.workbooks import write_workbook
from sumprod.tables.grid import Form, Grid
from sumprod.tables.parts import Part
from sumprod.tables.rewriting import rewritten

Target = PathLike | BinaryIO
Piece = tuple[Part | None, pd.DataFrame]  # some rows, and the part of a file that they came from

_FORMS: dict[str, Form] = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "sheet"}
_NOT_WRITTEN = (".xls", ".xlsm", ".ods", ".json", ".feather", ".zip", ".bz2", ".xz", ".zst", ".spc")
_GZIP_LEVEL = 4


def write_table(table: Table, path: Target, *, header: bool = True, separator: str | None = None) -> None:
    """Write a data frame, without its index. The file is replaced only once the new one is complete.

    The ending chooses the form: `.parquet`, `.xlsx`, `.tsv` or else CSV; a further `.gz` compresses text. Text that a
    spreadsheet would run as a formula stays text, and `read_table` gives it back as it was. A binary stream gets CSV.
    """
    require_type("The separator", separator, str | None, "one character")
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"The separator must be one character, such as ';', not {separator!r}.")
    _write([_grid_of(table, form_of(path))], path, header, separator)


def write_like(original: Part, changed: pd.DataFrame, target: Target, *, header: bool = True) -> None:
    """Write a table that has the rows and columns of a `TableFile`, and perhaps further columns.

    Each cell that did not change is written as the file has it. Text keeps its separator, its decimal mark and its
    header or the lack of one. With `header=False` there is none in any case, for rows that continue others.
    """
    _write([rewritten(original, changed, form_of(target))], target, header)


def write_parts(pieces: Iterable[Piece], target: Target) -> int:
    """Write some data frames as one table, in the manner of `write_like`, and return the number of rows."""
    form = form_of(target)
    count = 0

    def grids() -> Iterator[Grid]:
        nonlocal count
        for original, frame in pieces:
            count += len(frame)
            yield _grid_of(frame, form) if original is None else rewritten(original, frame, form)

    _write(grids(), target)
    return count


def form_of(target: Target) -> Form:
    """Return the form that the name of a file asks for."""
    if _is_stream(target):
        return "text"
    name = as_path(target).name.lower()  # type: ignore[arg-type]
    form = _FORMS.get(ending_of(name), "text")
    if name.endswith(_NOT_WRITTEN) or (name.endswith(".gz") and form != "text"):
        raise InputError(f"Cannot write {target}: a table's name ends in .csv, .tsv, .csv.gz, .parquet or .xlsx.")
    return form


def _is_stream(target: Target) -> bool:
    return not isinstance(target, str | os.PathLike) and hasattr(target, "writelines")


def _grid_of(table: Table, form: Form) -> Grid:
    """Return the cells of any data frame. Those of Arrow and Polars never pass through pandas."""
    if (foreign := as_narwhals(table)) is not None:
        cells = with_index_as_columns(foreign.to_arrow())
        return Grid("frame", cells.column_names, cells.columns, schema=cells.schema)
    frame = as_pandas(table)
    if frame is None:
        raise InputError(f"Only a data frame can be written as a table, not a {type(table).__name__}.")
    names = list(map(str, frame.columns))
    columns = [as_cells(values) for _, values in frame.items()]
    schema = None
    if form == "parquet" and frame.columns.is_unique:  # its notes let pandas restore such types as Int64
        schema = pa.Schema.from_pandas(frame[:0].set_axis(names, axis=1), preserve_index=False)
    return Grid("frame", names, columns, schema=schema)


def _write(grids: Iterable[Grid], target: Target, header: bool = True, separator: str | None = None) -> None:
    if not isinstance(target, str | os.PathLike):
        target.writelines(_lines(grids, "", header, separator))
        return
    form = form_of(target)
    with replacing(target) as scratch:
        if form == "sheet":
            write_workbook(grids, scratch, header)
        elif form == "parquet":
            write_parquet(grids, scratch)
        else:
            lines = _lines(grids, ending_of(target), header, separator)
            if scratch.suffix.lower() == ".gz":  # gzip files can be joined end to end
                lines = (gzip.compress(piece, _GZIP_LEVEL, mtime=0) for piece in lines)
            with scratch.open("wb") as file:
                file.writelines(lines)


def _lines(grids: Iterable[Grid], ending: str, header: bool, separator: str | None) -> Iterator[bytes]:
    for number, grid in enumerate(grids):
        if not grid.columns:
            raise InputError("A table with no columns cannot be written.")
        separator = separator or _separator(grid.separator, ending)
        if header and grid.has_header and not number:
            yield header_line(grid, separator)
        yield from row_lines(grid, separator)


def _separator(original: str | None, ending: str) -> str:
    """Return the separator that the rows came with, unless the ending of the new file asks for another."""
    if ending == ".tsv":
        return "\t"
    fitting = (",", ";") if ending == ".csv" else (",", ";", "|", "\t")
    return original if original and original in fitting else ","
