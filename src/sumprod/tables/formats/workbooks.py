"""Excel and OpenDocument workbooks, whose cells keep their own types."""

import datetime
import io
import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sumprod.data.arrow import Cells, are_fine_times, as_texts
from sumprod.data.parsing.numbers import EXACT_INTEGERS
from sumprod.errors import FileFormatError, InputError, LimitError, suggestion, warn
from sumprod.tables.formats.sheet_sizes import check_archive
from sumprod.tables.grid import Grid
from sumprod.tables.layout.records import HEAD_ROWS, Record

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_ZIP = b"PK\x03\x04"  # xlsx and ods
SIGNATURES = (_ZIP, b"\xd0\xcf\x11\xe0")  # and the older xls

# Excel's own limits
_MAX_ROWS = 1_048_575
_MAX_COLUMNS = 16_384
_MAX_CHARACTERS = 32_767
_FIRST_DAY = (1900, 3)  # it takes 1900 for a leap year, so programs disagree on the days before

_ESCAPE_START = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")  # in a sheet, _x0020_ stands for a space


class Sheet:
    """One sheet of a workbook, as a `Source` of rows. By default it is the first that holds a table."""

    def __init__(self, contents: bytes, title: str | None, name: str, skip: int = 0) -> None:
        self.name = name
        self._rows = _read_rows(contents, title, name)
        self.end = len(self._rows)
        records = map(self._record, range(skip, self.end))
        self.head = list(islice((record for record in records if record.filled), HEAD_ROWS))

    def backwards(self) -> Iterator[Record]:
        return map(self._record, reversed(range(self.end)))

    def columns(self, start: int, stop: int, width: int) -> list[Cells]:
        rows = self._rows[start:stop]
        return [_as_cells([row[position] for row in rows]) for position in range(width)]

    def line_of(self, row: int, start: int, width: int) -> int:
        return start + row + 1

    def place(self, line: int) -> str:
        return f"{self.name}, row {line}"

    def _record(self, position: int) -> Record:
        row = self._rows[position]
        texts = [cell.strip() if isinstance(cell, str) else str(cell).removesuffix(".0") for cell in row]
        return Record(texts, position + 1, position, position + 1, all(isinstance(cell, str) for cell in row))


def _read_rows(contents: bytes, title: str | None, name: str) -> list[list[Any]]:
    """Return the rows of a sheet, with "" for an empty cell. A cell that is merged downward counts for each row."""
    import python_calamine as calamine

    if contents.startswith(_ZIP):
        check_archive(contents, name)
    knows_merges = b"opendocument" not in contents[:100]
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(contents))
        if title is not None and title not in book.sheet_names:
            raise InputError(f"{name} has no sheet {title!r}. {suggestion(title, book.sheet_names)}")
        visible = [entry.name for entry in book.sheets_metadata if entry.visible == calamine.SheetVisibleEnum.Visible]
        titles = [title] if title else visible
        sheet = _first_table([book.get_sheet_by_name(each, load_merged_cells=knows_merges) for each in titles], name)
        rows = sheet.to_python(skip_empty_area=False)
    except calamine.CalamineError as error:
        raise FileFormatError(f"{name} is not a workbook, or is cut short or damaged ({error}).") from None
    for (top, left), (bottom, _) in (knows_merges and sheet.merged_cell_ranges) or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _first_table(sheets: list["CalamineSheet"], name: str) -> "CalamineSheet":
    """Return the first sheet that holds more than a note."""
    tables = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1]
    tables = tables or [sheet for sheet in sheets if sheet.height]
    if not tables:
        raise FileFormatError(f"{name} is empty.")
    if len(tables) > 1:
        message = f"Of the sheets in {name}, only {tables[0].name!r} was read. The `sheet` option picks another."
        warn(message)
    return tables[0]


def _as_cells(values: list[Any]) -> Cells:
    """Return a column in Arrow if its cells have one type. A sheet does not tell whole numbers from others."""
    values = [None if value == "" else value for value in values]
    kinds = set(map(type, values)) - {type(None)}
    if kinds and kinds <= {int, float}:
        numbers = np.array(values, float)
        is_whole = not (numbers % 1 > 0).any() and np.nanmax(np.abs(numbers)) < EXACT_INTEGERS
        return pa.chunked_array([pa.array(numbers, from_pandas=True).cast(pa.int64() if is_whole else pa.float64())])
    if {datetime.date, datetime.datetime} <= kinds:  # a time at midnight comes as a date
        values = [datetime.datetime(v.year, v.month, v.day) if type(v) is datetime.date else v for v in values]
        kinds.remove(datetime.date)
    if len(kinds) > 1:
        return np.array([int(value) if _is_whole(value) else value for value in values], object)
    return pa.chunked_array([pa.array(values)])


def _is_whole(value: object) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < EXACT_INTEGERS


def write_workbook(grids: Iterable[Grid], path: Path, header: bool) -> None:
    """Write some rows after others as one sheet, in which all text is stored as text and never as a formula."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Table")

    def cell(value: object) -> object:
        if not isinstance(value, str | float):
            return value
        text = value if isinstance(value, str) else repr(value).removesuffix(".0")  # openpyxl would keep 16 digits
        written = WriteOnlyCell(sheet, text)
        written.data_type = "n" if isinstance(value, float) else "s"
        return written

    rows: list[tuple[object, ...]] = []  # all are checked before the first is written, so a refusal leaves no file open
    for number, grid in enumerate(grids):
        if len(rows) + len(grid) > _MAX_ROWS or len(grid.columns) > _MAX_COLUMNS:
            raise LimitError(
                f"A sheet holds {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns at most; write CSV or Parquet."
            )
        if header and grid.has_header and not number:
            rows.append(tuple(_stored("the header", name) for name in grid.names))
        rows += zip(*map(_stored_column, grid.names, grid.columns), strict=True)
    for row in rows:
        sheet.append(list(map(cell, row if any(value is not None for value in row) else ["#N/A"])))
    book.save(path)


def _stored_column(name: str, cells: Cells) -> list[object]:
    if isinstance(cells, np.ndarray):
        values = cells.tolist()
    else:
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        is_known_by_text = isinstance(kind, pa.BaseExtensionType)  # as periods and intervals are
        values = (as_texts(cells) if is_known_by_text or are_fine_times(cells) else cells).to_pylist()
    return [_stored(f"the column {name!r}", value) for value in values]


def _stored(where: str, value: Any) -> object:
    """Return a value as a sheet stores it, or raise if it would change there."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    value = value.item() if isinstance(value, np.generic) else value
    match value:
        case None | bool() | "":
            return None if value == "" else value
        case str() if len(value) <= _MAX_CHARACTERS and not ILLEGAL_CHARACTERS_RE.search(value):
            return _ESCAPE_START.sub("_x005F_", value).replace("\r", "_x000D_")
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        case float():
            return value
        case int() if abs(value) < EXACT_INTEGERS:
            return value
        case Decimal() if Decimal(repr(float(value))) == value:
            return float(value)
        case datetime.date():
            fits = (value.year, value.month) >= _FIRST_DAY and not getattr(value, "tzinfo", None)
            return value if fits and _is_in_milliseconds(value) else str(value)  # which is ISO 8601
        case datetime.time() | datetime.timedelta() if _is_in_milliseconds(value):
            return value
    raise InputError(f"A sheet cannot hold {str(value)[:40]!r}, which is in {where}; write CSV or Parquet.")


def _is_in_milliseconds(value: datetime.date | datetime.time | datetime.timedelta) -> bool:
    microseconds = getattr(value, "microsecond", 0) or getattr(value, "microseconds", 0)
    nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
    return microseconds % 1000 == 0 and nanoseconds == 0
