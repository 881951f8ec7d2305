"""Delimited text, read block by block as `read_table` would read all of it."""

import csv
import io
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from sumprod.arrays import Floats
from sumprod.data.arrow import Cells, as_cells, as_texts
from sumprod.data.rows import column_arrays
from sumprod.errors import CellError, FileFormatError, LimitError, collecting_warnings
from sumprod.files import opened
from sumprod.limits import MAX_LINE
from sumprod.tables.formats.delimited import Delimited, as_utf8, line_ends, wrong_encoding
from sumprod.tables.formats.separators import SPACES
from sumprod.tables.grid import Grid
from sumprod.tables.layout.body import later_rows
from sumprod.tables.layout.footers import numbers_in
from sumprod.tables.layout.records import HEAD_ROWS
from sumprod.tables.options import Options
from sumprod.tables.parts import Part
from sumprod.tables.reading import layout_of_text, refuse_other_kinds

_CONTEXT_ROWS = 200  # chosen by hand
_NO_CELLS = np.empty(0, object)


class TextFile:
    """A text file of any length.

    One block may not show whether 01/02/2024 starts with the day, or what 1,234 means. So each is read together with
    a few rows of `context`, which come from the first block unless they are given.
    """

    def __init__(self, path: Path, block_bytes: int, options: Options, context: pd.DataFrame | None = None) -> None:
        self._path = path
        self._block_bytes = block_bytes
        self._options = options
        text, is_last = next(self._blocks())
        refuse_other_kinds(text, path.name)
        self._layout = layout_of_text(text, path.name, options, has_end=is_last)
        self.head = Part(path.name, self._layout.first, options)
        self.context = cells_of(few_rows(raw_frame(self.head)) if context is None else context)
        self._context_numbers: dict[int, np.ndarray] = {}  # by column, as they were first read
        self._sums: dict[tuple[int, ...], Floats] = {}

    def __iter__(self) -> Iterator["Block"]:
        return (Block(self, grid) for grid in self._grids())

    def _grids(self, with_last: bool = True) -> Iterator[Grid]:
        line = 1
        for text, is_last in self._blocks():
            if is_last and not with_last:
                break
            if line == 1:
                yield self._layout.first
            else:
                source = Delimited(text, self._layout.first.separator, self._path.name, first_line=line)
                yield later_rows(self._layout, source, self._options, self._sums_above if is_last else None)
            line += line_ends(text)

    def _sums_above(self, places: tuple[int, ...]) -> Floats:
        """Return the sums of some columns over all blocks but the last. This takes a pass, once."""
        if places not in self._sums:
            sums = np.zeros(len(places))
            with collecting_warnings():  # the pass that asks has given them
                for grid in self._grids(with_last=False):
                    columns = dict(zip(self._layout.kept, grid.columns, strict=True))
                    sums += [np.nansum(numbers_in(columns.get(place, _NO_CELLS), grid.spelling)) for place in places]
            self._sums[places] = sums
        return self._sums[places]

    def _blocks(self) -> Iterator[tuple[bytes, bool]]:
        return _blocks(self._path, self._block_bytes, self._options.separator, self._options.encoding)

    def require_same_reading(self, context: pd.DataFrame) -> None:
        """Raise if a block makes other numbers of the context than an earlier one did, as 1.234.567 does of 1.234."""
        for position, values in enumerate(column_arrays(context)):
            if values.dtype.kind not in "if":
                continue
            numbers = np.array(values, float)
            if not np.array_equal(numbers, self._context_numbers.setdefault(position, numbers), equal_nan=True):
                raise FileFormatError(
                    f"Only far down does {self.head.name} show which mark {context.columns[position]} has for "
                    "decimals. Set the `decimal` option to '.' or ','."
                )


class Block(Part):
    """Some consecutive rows of a text file, which are read together with the file's context."""

    def __init__(self, file: TextFile, grid: Grid) -> None:
        super().__init__(file.head.name, grid, file.head.options)
        self._file = file
        columns: list[pa.ChunkedArray] = grid.columns  # a text file's are all in Arrow
        pairs = zip(columns, file.context, strict=True)
        self.cells_with_context = [pa.chunked_array(cells.chunks + context.chunks) for cells, context in pairs]

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self._frame_with_context[: len(self.grid)]

    def examples(self, position: int) -> tuple[Cells, pd.Series]:
        return self.cells_with_context[position], self._frame_with_context.iloc[:, position]

    @cached_property
    def _frame_with_context(self) -> pd.DataFrame:
        try:
            frame = self.values_of(self.cells_with_context)
        except CellError as error:
            place = self.place(error.row) if error.row < len(self.grid) else self.name
            raise CellError(error.problem, error.row, place) from None
        self._file.require_same_reading(frame[len(self.grid) :])
        return frame


def raw_frame(part: Part) -> pd.DataFrame:
    """Return the cells of some rows of a text file as they are written."""
    columns = map(pd.arrays.ArrowExtensionArray, part.grid.columns)
    return pd.DataFrame(dict(zip(part.names, columns, strict=True)), copy=False)


def cells_of(raw: pd.DataFrame) -> list[pa.ChunkedArray]:
    """Return the columns of a frame of text."""
    return [pa.chunked_array([as_texts(as_cells(column))]) for _, column in raw.items()]


def few_rows(raw: pd.DataFrame) -> pd.DataFrame:
    """Return a few rows from all over some others."""
    return raw.take(range(0, len(raw), len(raw) // _CONTEXT_ROWS + 1))


def _blocks(path: Path, size: int, separator: str | None, encoding: str | None) -> Iterator[tuple[bytes, bool]]:
    """Yield a file's text as UTF-8, in blocks of whole rows of about `size` bytes, and whether each is the last."""
    with opened(path) as stream:
        rest = b""
        for piece, is_last in _pieces(stream, size, encoding, path.name):
            text = rest + piece
            end = len(text) if is_last else _end_of_rows(text, separator, path.name)
            rest = text[end:]
            if len(rest) > MAX_LINE:
                raise LimitError(f"{path.name} has a row of over {MAX_LINE:,} bytes, or a quote that never closes.")
            if end:
                yield as_utf8(text[:end], encoding and "utf_8", path.name), is_last


def _pieces(stream: BinaryIO, size: int, encoding: str | None, name: str) -> Iterator[tuple[bytes, bool]]:
    """Yield pieces of the text, and whether each is the last. That one is never short, so it shows any footer whole."""
    least = size // 8
    try:
        text = None if encoding is None else io.TextIOWrapper(stream, encoding, newline="")

        def read(count: int) -> bytes:
            return stream.read(count) if text is None else text.read(count).encode()

        piece = read(size)
        while len(following := read(least)) >= least:
            yield piece, False
            piece = following + read(size - least)
        yield piece + following, True
    except (LookupError, UnicodeError) as error:
        raise wrong_encoding(name, error) from None


def _end_of_rows(text: bytes, separator: str | None, name: str) -> int:
    """Return the end of the last row that is surely complete, or 0."""
    end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
    if text.count(b'"', 0, end) % 2 == 0:
        return end
    # Either a quoted cell goes on past this line, or some quote is only a letter, as in 5" pipe.
    lines = text[:end].splitlines(keepends=True)
    unquoted_head = b"".join(lines[:HEAD_ROWS]).decode("latin-1").replace('"', "")
    mark = Delimited(unquoted_head.encode(), separator, name).separator
    rows = csv.reader((line.decode("latin-1") for line in lines), delimiter=mark, skipinitialspace=mark != SPACES)
    try:
        last_lines = deque((rows.line_num for _ in rows), maxlen=2)  # of the last two rows
    except csv.Error:
        return end  # the block's reader names the line
    return sum(map(len, lines[: last_lines[0]])) if len(last_lines) == 2 else 0
