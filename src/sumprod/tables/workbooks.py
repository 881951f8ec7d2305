"""Excel workbooks. A sheet is read by way of CSV, so that one set of rules serves every file."""

import datetime
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sumprod.errors import FileFormatError, InputError, LimitError, suggestion
from sumprod.tables.spellings import guarded

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods, and the older xls

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_575, 16_384, 32_767  # Excel's own limits


def sheet_as_csv(contents: bytes, sheet: str | None, name: str) -> tuple[bytes, list[int]]:
    """Return a sheet, by default the first visible one that is not empty, as CSV, and the row of each line."""
    import python_calamine as calamine

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(contents))
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{name} has no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}")
        visible = [entry.name for entry in book.sheets_metadata if entry.visible == calamine.SheetVisibleEnum.Visible]
        sheets = (
            book.get_sheet_by_name(title).to_python(skip_empty_area=False) for title in ([sheet] if sheet else visible)
        )
        rows = next(filter(None, sheets), [])
    except calamine.CalamineError as error:
        raise FileFormatError(f"{name} is not a workbook, or is cut short or damaged ({error}).") from None
    texts = list({cell for row in rows for cell in row if isinstance(cell, str)})
    safe = guarded(pa.array(texts, pa.string())).to_pylist()
    quoted = {text: '"' + cell.replace('"', '""') + '"' if text else "" for text, cell in zip(texts, safe, strict=True)}
    lines = [
        ",".join([quoted[cell] if isinstance(cell, str) else _plain(cell) for cell in row]).encode() for row in rows
    ]
    return b"\n".join(lines), [number for number, line in enumerate(lines, 1) for _ in line.splitlines() or [line]]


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
