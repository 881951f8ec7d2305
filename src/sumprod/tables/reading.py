"""Reading a table from a file."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from sumprod import limits
from sumprod.data.variables import Variable
from sumprod.errors import FileFormatError
from sumprod.files import PathLike, as_path, read_bytes
from sumprod.tables.formats import workbooks
from sumprod.tables.formats.delimited import Delimited, as_utf8
from sumprod.tables.formats.parquet import TOO_LARGE, is_parquet, read_parquet
from sumprod.tables.grid import Grid
from sumprod.tables.layout.body import Layout, find_layout
from sumprod.tables.options import Options, checked_options
from sumprod.tables.parts import Part

_SIGNATURE_BYTES = 10_000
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
    - `header_rows`: the number of rows that hold names, such as 2 for names above units.
    - `skip`: the number of lines above the table.
    - `footer`: the number of filled rows below the table, such as totals. With 0, empty rows stay too.
    - `variables`: a model's variables, by which their columns are read, so that states such as "NA" survive.
    - `separator`: one character, or " " for any run of spaces.
    - `decimal`: "." or ",".
    - `date_order`: "dmy" or "mdy", for dates such as 01/02/2024.
    - `missing`: further spellings of a missing value, such as ["-999"].
    - `text`: columns to keep as they are written, in which only an empty cell is missing, or True for all.
    - `encoding`: such as "cp1250", for text that is not Unicode.
    - `sheet`: the name of a sheet in a workbook; the default is the first that holds a table.
    """
    return TableFile(path, header=header, variables=variables, **options).frame


class TableFile(Part):
    """A table that has been read, which still knows where each row came from. It takes the options of `read_table`.

    `frame` holds the values, and `grid` the cells as the file has them.
    """

    def __init__(self, path: PathLike, **options: Any) -> None:
        checked = checked_options(**options)
        super().__init__(as_path(path).name, read_grid(path, checked), checked)


def read_grid(path: PathLike, options: Options) -> Grid:
    """Return all cells of a file. Its first bytes tell its form, whatever its name ends in."""
    name = as_path(path).name
    contents = read_bytes(path, limits.MAX_TABLE_BYTES, TOO_LARGE)
    if is_parquet(contents, name):
        return read_parquet(contents, name)
    if contents.startswith(workbooks.SIGNATURES):
        sheet = workbooks.Sheet(contents, options.sheet, name, skip=options.skip or 0)
        return find_layout(sheet, "sheet", options, separator=None).first
    refuse_other_kinds(contents, name)
    contents = as_utf8(contents, options.encoding, name)
    return layout_of_text(contents, name, options, has_end=True).first


def layout_of_text(text: bytes, name: str, options: Options, has_end: bool) -> Layout:
    """Return the table that starts in some UTF-8 text, which is all of its file if it `has_end`."""
    source = Delimited(text, options.separator, name, skip=options.skip or 0)
    return find_layout(source, "text", options, source.separator, has_end)


def refuse_other_kinds(contents: bytes, name: str) -> None:
    """Raise if a file is of a well-known kind that is not read."""
    for kind, signature in _OTHER_KINDS.items():
        if signature.match(contents[:_SIGNATURE_BYTES]):
            advice = "Save it as CSV, or read it with pandas and pass the data frame."
            raise FileFormatError(f"{name} is {kind}, which is not read as a table. {advice}")
