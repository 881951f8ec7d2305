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
_LONGEST_MATCH = 300  # of that pattern, with room to spare
_FAR_CELL = re.compile(rb"""r=["'][A-Za-z](?:[A-Za-z]|\d{7})""")
_BLOCK_BYTES = 1 << 22
_ODS_TAG = re.compile(rb"<table:(?:covered-)?(table|table-row|table-cell)(?=[\s/>])([^<>]*+)>")
_ODS_REPEATS = re.compile(rb"""-repeated=["'](\d{1,18})""")


def check_archive(contents: bytes, name: str) -> None:
    """Raise unless a zip file is a workbook within the limits. The reader would end the process for lack of memory."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(contents))
        if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            raise FileFormatError(f"{name} is a zip archive, not a workbook. Unpack the table in it first.")
        size = sum(member.file_size for member in archive.infolist())
        if size > limits.MAX_TABLE_BYTES:
            raise LimitError(f"{name} holds {size:,} bytes unpacked, and the limit is {limits.MAX_TABLE_BYTES:,}.")
        corner_of = _corner_of_ods if "mimetype" in archive.namelist() else _corner_of_xlsx
        corners = [corner_of(archive.read(member)) for member in archive.infolist()]
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError) as error:
        raise FileFormatError(f"{name} is not a workbook, or is cut short or damaged ({error}).") from None
    if sum(map(math.prod, corners)) > limits.MAX_SHEET_CELLS:
        rows, columns = max(corners, key=math.prod)
        raise LimitError(
            f"A sheet of {name} reaches to row {rows:,} and column {columns:,}, and the limit is "
            f"{limits.MAX_SHEET_CELLS:,} cells. Clear any stray cells far from the table."
        )


def _corner_of_xlsx(xml: bytes) -> tuple[int, int]:
    """Return the numbers of the last row and the last column in which a sheet has a value, or 0s."""
    if not _FAR_CELL.search(xml):  # 26 columns of under a million rows fit, and this search is much quicker
        return 0, 0
    last_row = 0
    column_names = {b""}
    for start in range(0, len(xml), _BLOCK_BYTES):
        addresses = b" ".join(_FILLED_CELL.findall(xml, start, start + _BLOCK_BYTES + _LONGEST_MATCH))
        column_names.update(addresses.translate(None, string.digits.encode()).split())
        row_numbers = set(addresses.translate(None, string.ascii_letters.encode()).split())
        last_row = max([last_row, *map(int, row_numbers)])
    return last_row, max(map(_column_number, column_names))


def _column_number(letters: bytes) -> int:
    """Return 1 for the column A, and 27 for AA."""
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def _corner_of_ods(xml: bytes) -> tuple[int, int]:
    """Return the same for OpenDocument, which numbers nothing but repeats rows and cells. Its sheets are added up."""
    earlier_rows = 0  # of the sheets before this one
    row = column = 0
    last_row = last_column = 0
    for tag in _ODS_TAG.finditer(xml):
        kind, attributes = tag.groups()
        repeats = _ODS_REPEATS.search(attributes)
        count = int(repeats[1]) if repeats else 1
        if kind == b"table":
            earlier_rows += last_row
            row = last_row = 0
        elif kind == b"table-row":
            row += count
            column = 0
        else:
            column += count
            if b"value" in attributes or b"formula" in attributes:
                last_row = row
                last_column = max(column, last_column)
    return earlier_rows + last_row, last_column
