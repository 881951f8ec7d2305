"""Excel workbooks. A sheet is read by way of CSV, so that one set of rules serves every file."""

import datetime
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sumprod.errors import FileFormatError, InputError, LimitError, SumprodWarning, suggestion
from sumprod.tables.sheet_sizes import check_archive
from sumprod.tables.spellings import guarded

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods, and the older xls

MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_575, 16_384, 32_767  # Excel's own limits


def sheet_as_csv(contents: bytes, sheet: str | None, name: str) -> tuple[bytes, list[int]]:
    """Return a sheet as CSV, and for each of its lines the row of the sheet."""
    import python_calamine as calamine

    if contents.startswith(SIGNATURES[0]):
        check_archive(contents, name)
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

    if len(frame) > MAX_ROWS or frame.shape[1] > _MAX_COLUMNS:
        raise LimitError(f"A sheet holds {MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns at most; write CSV or Parquet.")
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
