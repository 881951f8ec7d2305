"""Writing delimited text, in UTF-8."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.data.arrow import Cells, as_texts
from sumprod.data.parsing.formulas import guarded
from sumprod.data.parsing.spelling import matches
from sumprod.errors import InputError
from sumprod.parallel import in_order
from sumprod.tables.grid import Grid
from sumprod.tables.layout.records import HEAD_ROWS, is_value

_CELLS_AT_ONCE = 500_000  # chosen by hand, as is the number below
_LEAST_ROWS_AT_ONCE = 2000


def header_line(grid: Grid, separator: str) -> bytes:
    """Return the line of names. They are all in quotes if the reader could otherwise take them for data."""
    names = pa.array(grid.names, pa.string())
    names = names if grid.form == "text" else guarded(names)
    return (separator.join(_quoted(names, separator, always=_could_be_data(grid)).to_pylist()) + "\n").encode()


def row_lines(grid: Grid, separator: str) -> Iterator[bytes]:
    """Yield the rows, many at a time. Cells that came from text are written as they came."""
    step = max(_CELLS_AT_ONCE // len(grid.columns), _LEAST_ROWS_AT_ONCE)
    whole_floats = [position for position, cells in enumerate(grid.columns) if _are_whole_floats(cells)]
    worded = [position for position, cells in enumerate(grid.columns) if not _needs_no_quotes(cells)]

    def lines(start: int) -> bytes:
        columns = [
            _texts(name, cells[start : start + step]) for name, cells in zip(grid.names, grid.columns, strict=True)
        ]
        for position in whole_floats:  # without a point, they would come back as integers
            columns[position] = pc.replace_substring_regex(columns[position], r"^-?\d+$", r"\0.0")
        if worded:  # all at once, as each search compiles its pattern anew
            words = pa.concat_arrays([columns[position] for position in worded])
            words = _quoted(words if grid.form == "text" else guarded(words), separator)
            count = len(columns[0])
            for number, position in enumerate(worded):
                columns[position] = words.slice(number * count, count)
        return _joined(columns, separator)

    return in_order(lines, range(0, len(grid), step))


def _texts(name: str, cells: Cells) -> pa.Array:
    try:
        return as_texts(cells)
    except InputError as error:
        raise InputError(f"Cannot write the column {name!r}. {error}") from None


def _joined(columns: list[pa.Array], separator: str) -> bytes:
    lines = pc.binary_join_element_wise(*columns, separator, null_handling="replace")
    is_empty = pc.equal(pc.binary_length(lines), len(columns) - 1)  # readers may skip such a row
    lines = pc.if_else(is_empty, "#N/A" + separator * (len(columns) - 1), lines)
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
    return text.as_buffer().to_pybytes() + b"\n"


def _needs_no_quotes(cells: Cells) -> bool:
    if isinstance(cells, np.ndarray):
        return False
    return pa.types.is_primitive(cells.type) and not pa.types.is_duration(cells.type)


def _are_whole_floats(cells: Cells) -> bool:
    if isinstance(cells, np.ndarray) or not pa.types.is_floating(cells.type):
        return False
    numbers = cells.to_numpy()
    return bool((numbers == np.floor(numbers)).all())


def _could_be_data(grid: Grid) -> bool:
    if any(map(is_value, grid.names)) or (len(grid.names) == 1 and " " in grid.names[0]):
        return True
    pairs = zip(grid.names, grid.columns, strict=True)
    return any(
        name in _texts(name, cells[:HEAD_ROWS]).to_pylist() for name, cells in pairs if not _needs_no_quotes(cells)
    )


def _quoted(texts: pa.Array, separator: str, always: bool = False) -> pa.Array:
    # Other marks are quoted too, lest a reader take one for the separator; a comma beside semicolons is harmless.
    marks = rf'"\r\n;\t|\x{{{ord(separator):x}}}' + ("" if separator == ";" else ",")
    needs_quotes = always | matches(texts, f"[{marks}]")
    if not needs_quotes.any():
        return texts
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, in_quotes, texts)
