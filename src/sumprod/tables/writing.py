"""Writing a table to a file."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.data.rows import Table, as_pandas
from sumprod.errors import InputError, require_type
from sumprod.files import PathLike, as_path, ending_of, replacing
from sumprod.parallel import in_order
from sumprod.tables.delimited import HEAD_ROWS
from sumprod.tables.numbers import NUMBER_LIKE
from sumprod.tables.spellings import guarded, matches
from sumprod.tables.workbooks import write_workbook

_CELLS_AT_ONCE = 500_000
_NOT_WRITTEN = (".xls", ".xlsm", ".ods", ".json", ".feather", ".zip", ".bz2", ".xz", ".zst", ".spc")


def is_text_file(path: PathLike) -> bool:
    """Return whether `write_table` gives a file of this name the form of text."""
    return Path(path).suffix.lower() not in (".parquet", ".pq", ".xlsx")


def write_table(table: Table, path: PathLike | BinaryIO, *, header: bool = True, separator: str | None = None) -> None:
    """Write a data frame, without its index. The file is replaced only once the new one is complete.

    The ending chooses the form: `.parquet`, `.xlsx`, `.tsv` or else CSV; a further `.gz` compresses text. Text that a
    spreadsheet would run as a formula stays text, and `read_table` gives it back as it was. A binary stream gets CSV.
    """
    if (frame := as_pandas(table)) is None:
        raise InputError(f"Only a data frame can be written as a table, not a {type(table).__name__}.")
    require_type("The separator", separator, str | None, "one character")
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"The separator must be one character, such as ';', not {separator!r}.")
    if hasattr(path, "writelines"):
        path.writelines(_text_pieces(frame, header, separator or ","))
        return
    name = as_path(path).name.lower()
    if name.endswith(_NOT_WRITTEN) or (name.endswith(".gz") and not is_text_file(name.removesuffix(".gz"))):
        raise InputError(f"Cannot write {path}: a table's name ends in .csv, .tsv, .csv.gz, .parquet or .xlsx.")
    with replacing(path) as scratch:
        if name.endswith(".xlsx"):
            write_workbook(frame, scratch, header)
        elif not is_text_file(name):
            _with_one_type_a_column(frame).rename(columns=str).to_parquet(scratch, index=False)
        else:
            separator = "\t" if separator is None and ending_of(name) == ".tsv" else separator or ","
            with scratch.open("wb") as file:
                pieces = _text_pieces(frame, header, separator)
                file.writelines(
                    (gzip.compress(piece, 4, mtime=0) for piece in pieces) if name.endswith(".gz") else pieces
                )


def _text_pieces(frame: pd.DataFrame, header: bool, separator: str) -> Iterator[bytes]:
    """Yield a table as delimited UTF-8 text, some rows at a time."""
    if not frame.shape[1]:
        raise InputError("A table with no columns cannot be written.")
    columns = [column for _, column in frame.items()]
    if header:
        names = pa.array(map(str, frame.columns), pa.string())
        cells = _quoted(guarded(names), separator, always=_could_be_data(columns))
        yield (separator.join(cells.to_pylist()) + "\n").encode()
    step = max(_CELLS_AT_ONCE // frame.shape[1], 2000)
    points = list(map(_is_whole_floats, columns))
    worded = [place for place, column in enumerate(columns) if column.dtype.kind not in "biufM"]

    def piece(start: int) -> bytes:
        cells = []
        for column, needs_point in zip(columns, points, strict=True):
            texts = as_texts(column if len(frame) <= step else column.iloc[start : start + step])
            if needs_point:  # or whole numbers would come back as integers
                texts = pc.replace_substring_regex(texts, r"^-?\d+$", r"\0.0")
            cells.append(texts)
        if worded:  # all at once, as each search compiles its pattern anew
            safe, count = _quoted(guarded(pa.concat_arrays([cells[place] for place in worded])), separator), len(texts)
            for number, place in enumerate(worded):
                cells[place] = safe.slice(number * count, count)
        lines = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
        is_empty = pc.equal(pc.binary_length(lines), len(cells) - 1)  # readers skip such a row
        lines = pc.if_else(is_empty, "#N/A" + separator * (len(cells) - 1), lines)
        return (
            pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer().to_pybytes() + b"\n"
        )

    yield from in_order(piece, range(0, len(frame), step))


def _is_whole_floats(column: pd.Series) -> bool:
    if column.dtype.kind != "f":
        return False
    numbers = column.to_numpy(float, na_value=np.nan)
    return bool((numbers == np.floor(numbers)).all())


def _could_be_data(columns: list[pd.Series]) -> bool:
    """Return whether a header needs quotes to be seen as one."""
    names = [str(column.name) for column in columns]
    if any(map(NUMBER_LIKE.fullmatch, names)) or (len(names) == 1 and " " in names[0]):
        return True
    return any(
        (name.lower() if column.dtype.kind == "b" else name) in as_texts(column.iloc[:HEAD_ROWS]).to_pylist()
        for name, column in zip(names, columns, strict=True)
        if column.dtype.kind not in "iuf"
    )


def as_texts(column: pd.Series) -> pa.Array:
    """Return the text of each value, or null where it is missing."""
    if column.dtype.kind in "biuf" or isinstance(column.dtype, pd.StringDtype | pd.ArrowDtype):
        values = pa.array(column, from_pandas=True)
    else:
        values = pa.array(column.astype("string"), from_pandas=True)
    chunks = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    return chunks.cast(pa.string()).combine_chunks()


def _quoted(texts: pa.Array, separator: str, always: bool = False) -> pa.Array:
    # Other marks are quoted too, lest a reader take one for the separator; a comma beside semicolons is harmless.
    marks = rf'"\r\n;\t|\x{{{ord(separator):x}}}{"" if separator == ";" else ","}'
    if not (needs_quotes := always | matches(texts, f"[{marks}]")).any():
        return texts
    return pc.if_else(
        needs_quotes, pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', ""), texts
    )


def _with_one_type_a_column(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a table in which columns that mix text and numbers, as Parquet's cannot, are text."""
    mixed = [name for name, column in frame.items() if pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer")]
    return frame.astype(dict.fromkeys(mixed, "string"))
