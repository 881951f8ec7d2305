"""Writing a changed table so that the cells which did not change are spelled as they were."""

import os
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.files import PathLike, without_gz
from sumprod.tables.reading import TableFile
from sumprod.tables.spellings import unguarded
from sumprod.tables.writing import as_texts, is_text_file, write_table


def write_like(original: TableFile, changed: pd.DataFrame, target: PathLike | BinaryIO, *, header: bool = True) -> None:
    """Write a table that has the rows and columns of a file, and perhaps further columns, as that file has them.

    Text keeps the separator, the decimal mark and the header or its absence, and 1.50 or 007 stays as it was written.
    With `header=False` there is none in any case, for rows that continue others.
    """
    name = without_gz(target).name.lower() if isinstance(target, str | os.PathLike) else ""
    if (grid := original.grid) is None or not is_text_file(name):
        write_table(changed, target, header=header)
        return
    has_decimal_commas = (original.spelling.decimal or original.spelling.decimal_with_comma) == ","
    columns = []
    for position, (label, column) in enumerate(changed.items()):
        is_new = position >= len(grid.columns)
        texts = None if is_new else unguarded(pc.utf8_trim_whitespace(grid.columns[position]).combine_chunks())
        if is_new or not column.equals(before := original.frame[label]):
            new = as_texts(column)
            if has_decimal_commas and column.dtype.kind == "f":
                new = pc.replace_substring(new, ".", ",")
            texts = new if is_new else pc.if_else(_differs(before, column), new, texts)
        columns.append(pd.arrays.ArrowExtensionArray(texts))
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    frame.columns = pd.Index([*grid.names, *changed.columns[len(grid.names) :]])
    has_header = grid.header is not None or len(columns) > len(grid.names)
    write_table(frame, target, header=header and has_header, separator=_separator(grid.source.separator, name))


def _differs(before: pd.Series, after: pd.Series) -> pa.Array:
    if before.dtype != after.dtype:
        before, after = before.astype(object), after.astype(object)
    old, new = before.array, after.array
    differs = ~np.asarray(new.isna())
    in_both = differs & ~np.asarray(old.isna())
    differs[in_both] = np.asarray(old[in_both] != new[in_both], bool)
    return pa.array(differs)


def _separator(original: str, name: str) -> str | None:
    """Return the original separator, unless the name of the new file asks for another."""
    fits_name = not name.endswith(".tsv") and (original in ",;" or not name.endswith(".csv"))
    return original if fits_name and original in ",;|\t" else None
