"""Measuring a zipped workbook before it is read, since one stray cell can stand for billions of empty ones."""

import io
import math
import re
import string
import zipfile
import zlib

from sumprod import limits
from sumprod.errors import FileFormatError, InputError, LimitError

_FILLED_CELL = re.compile(rb"""r=["']([A-Za-z]{1,9}\d{1,12})["'][^<>/]{0,200}+>""")
_FAR_CELL = re.compile(rb"""r=["'][A-Za-z](?:[A-Za-z]|\d{7})""")
_BLOCK = 1 << 22
_ODS_TAG = re.compile(rb"<table:(?:covered-)?(table|table-row|table-cell)(?=[\s/>])([^<>]*+)>")
_ODS_REPEATS = re.compile(rb"""-repeated=["'](\d{1,18})""")


def check_archive(contents: bytes, name: str) -> None:
    """Raise unless a zip file is a workbook within the limits. The reader would end the process for lack of memory."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(contents))
        if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            raise FileFormatError(f"{name} is a zip archive, not a workbook. Unpack the table in it first.")
        if (size := sum(part.file_size for part in archive.infolist())) > limits.MAX_TABLE_BYTES:
            raise LimitError(f"{name} holds {size:,} bytes unpacked, and the limit is {limits.MAX_TABLE_BYTES:,}.")
        corner = _corner_of_ods if "mimetype" in archive.namelist() else _corner
        corners = [corner(archive.read(part)) for part in archive.infolist()]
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
    """Return the numbers of the last row and the last column in which a sheet's XML has a value, or 0s."""
    if not _FAR_CELL.search(part):  # 26 columns of under a million rows fit, and this search is much quicker
        return 0, 0
    rows, letters = 0, {b""}
    for start in range(0, len(part), _BLOCK):
        cells = b" ".join(_FILLED_CELL.findall(part, start, start + _BLOCK + 300))
        letters.update(cells.translate(None, string.digits.encode()).split())
        rows = max([rows, *map(int, set(cells.translate(None, string.ascii_letters.encode()).split()))])
    last = max(letters, key=lambda column: (len(column), column.upper())).upper()
    return rows, sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(last)))


def _corner_of_ods(part: bytes) -> tuple[int, int]:
    """Return the same for OpenDocument, which numbers nothing but repeats rows and cells. Its sheets are added up."""
    row = column = last_row = last_column = earlier = 0
    for tag in _ODS_TAG.finditer(part):
        count = int(found[1]) if (found := _ODS_REPEATS.search(tag[2])) else 1
        if tag[1] == b"table":
            earlier, row, last_row = earlier + last_row, 0, 0
        elif tag[1] == b"table-row":
            row, column = row + count, 0
        else:
            column += count
            if b"value" in tag[2] or b"formula" in tag[2]:
                last_row, last_column = row, max(column, last_column)
    return earlier + last_row, last_column
