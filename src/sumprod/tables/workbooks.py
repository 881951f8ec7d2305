"""Excel workbooks. A sheet is read by way of CSV, so that one set of rules serves every file."""

import datetime
import io
import math
import re
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sumprod import limits
from sumprod.errors import FileFormatError, InputError, LimitError, SumprodWarning, suggestion
from sumprod.tables.spellings import guarded

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods, and the older xls

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_575, 16_384, 32_767  # Excel's own limits
_FILLED_CELL = re.compile(rb' r="([A-Za-z]{1,9})(\d{1,12})"[^<>/]{0,200}+>')
_BLOCK = 1 << 22


def sheet_as_csv(contents: bytes, sheet: str | None, name: str) -> tuple[bytes, list[int]]:
    """Return a sheet as CSV, and for each of its lines the row of the sheet."""
    import python_calamine as calamine

    if contents.startswith(SIGNATURES[0]):
        _check_archive(contents, name)
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(contents))
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{name} has no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}")
        visible = [entry.name for entry in book.sheets_metadata if entry.visible == calamine.SheetVisibleEnum.Visible]
        can_merge = b"opendocument" not in contents[:100]
        titles = [sheet] if sheet else visible
        rows = _first_table(
            [book.get_sheet_by_name(title, load_merged_cells=can_merge) for title in titles], name, can_merge
        )
    except calamine.CalamineError as error:
        raise FileFormatError(f"{name} is not a workbook, or is cut short or damaged ({error}).") from None
    texts = list({cell for row in rows for cell in row if isinstance(cell, str)})
    safe = guarded(pa.array(texts, pa.string())).to_pylist()
    quoted = {text: '"' + cell.replace('"', '""') + '"' if text else "" for text, cell in zip(texts, safe, strict=True)}
    lines = [
        ",".join([quoted[cell] if isinstance(cell, str) else _plain(cell) for cell in row]).encode() for row in rows
    ]
    return b"\n".join(lines), [number for number, line in enumerate(lines, 1) for _ in line.splitlines() or [line]]


def _check_archive(contents: bytes, name: str) -> None:
    """Raise unless a zip file is a workbook within the limits. The reader would end the process for lack of memory."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(contents))
        if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            raise FileFormatError(f"{name} is a zip archive, not a workbook. Unpack the table in it first.")
        if (size := sum(part.file_size for part in archive.infolist())) > limits.MAX_TABLE_BYTES:
            raise LimitError(f"{name} holds {size:,} bytes unpacked, and the limit is {limits.MAX_TABLE_BYTES:,}.")
        corners = [_corner(archive.read(part)) for part in archive.infolist()]
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError) as error:
        raise FileFormatError(f"{name} is not a workbook, or is cut short or damaged ({error}).") from None
    if sum(rows * columns for rows, columns in corners) > limits.MAX_SHEET_CELLS:
        rows, columns = max(corners, key=math.prod)
        raise LimitError(
            f"A sheet of {name} reaches to row {rows:,} and column {columns:,}, and the limit is "
            f"{limits.MAX_SHEET_CELLS:,} cells. Clear any stray cells far from the table."
        )


def _corner(part: bytes) -> tuple[int, int]:
    """Return the numbers of the last row and the last column in which a sheet's XML has a value."""
    rows, letters = 0, {b""}
    for start in range(0, len(part), _BLOCK):
        if cells := _FILLED_CELL.findall(part, start, start + _BLOCK + 300):
            own_letters, numbers = zip(*cells, strict=True)
            rows, letters = max(rows, *map(int, set(numbers))), letters.union(own_letters)
    last = max(letters, key=lambda column: (len(column), column.upper())).upper()
    return rows, sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(last)))


def _first_table(sheets: list[Any], name: str, can_merge: bool) -> list[list[Any]]:
    """Return the rows of the first sheet that holds more than a note. A cell merged downward counts for each row."""
    tables = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1]
    tables = tables or [sheet for sheet in sheets if sheet.height]
    if not tables:
        return []
    if len(tables) > 1:
        message = f"Of the sheets in {name}, only {tables[0].name!r} was read. The `sheet` option picks another."
        warnings.warn(message, SumprodWarning, stacklevel=5)
    rows = tables[0].to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in tables[0].merged_cell_ranges if can_merge else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _plain(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def write_workbook(frame: pd.DataFrame, path: Path, header: bool) -> None:
    """Write a table as one sheet, in which all text is stored as text and never as a formula."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(frame) > _MAX_ROWS or frame.shape[1] > _MAX_COLUMNS:
        raise LimitError(f"A sheet holds {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns at most; write CSV or Parquet.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Table")

    def cell(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bool) or value is None or (isinstance(value, int) and abs(value) < 2**53):
            return value
        if isinstance(value, datetime.date) and getattr(value, "tzinfo", None) is None and value.year >= 1900:
            return value
        is_number = isinstance(value, float) and np.isfinite(value)
        text = str(value)
        if len(text) > _MAX_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(f"A sheet cannot hold the text {text[:40]!r}; write CSV or Parquet.")
        written = WriteOnlyCell(sheet, text)  # as text, a number keeps all its 17 digits
        written.data_type = "n" if is_number else "s"
        return written

    # Every cell is made before the first is written, so that a refusal leaves no file open.
    columns = [list(map(cell, column.astype(object).where(column.notna(), None))) for _, column in frame.items()]
    if header:
        sheet.append([cell(str(name)) for name in frame.columns])
    for row in zip(*columns, strict=True):
        sheet.append(row if any(value is not None for value in row) else [cell("#N/A")])
    book.save(path)
