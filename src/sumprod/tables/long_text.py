"""Delimited text, read block by block as `read_table` would read all of it."""

import copy
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sumprod.data.rows import column_arrays
from sumprod.data.variables import Column
from sumprod.errors import CellError, FileFormatError
from sumprod.tables.blocks import blocks, line_ends
from sumprod.tables.delimited import Delimited
from sumprod.tables.footers import drop_notes
from sumprod.tables.grid import Grid, is_empty, without_empty_rows
from sumprod.tables.reading import TableFile, frame_of
from sumprod.tables.writing import as_texts

_CONTEXT_ROWS = 200


class _Head(TableFile):
    """The first block, which settles the separator, the header and the names. Its frame holds the cells as text."""

    grid: Grid

    def __init__(self, path: Path, contents: bytes, is_last: bool, **options: Any) -> None:
        self._has_end = is_last
        super().__init__(path, contents=contents, **options)

    def _values(self, grid: Grid, names: list[str], text: list[str]) -> Iterator[Column]:
        self.text = text
        return map(pd.arrays.ArrowExtensionArray, grid.columns)

    def values(self, columns: list[pa.ChunkedArray]) -> pd.DataFrame:
        """Return the values of any cells of the file's columns."""
        grid, names = copy.copy(self.grid), self.frame.columns.tolist()
        grid.columns = columns
        return frame_of(names, list(super()._values(grid, names, self.text)))


class TextFile:
    """A text file of any length. It takes the options of `read_table`.

    One block may not show whether 01/02/2024 starts with the day, or what 1,234 means. So each is read together with
    a few rows of `context`, which come from the first block unless they are given.
    """

    def __init__(self, path: Path, block_bytes: int, context: pd.DataFrame | None = None, **options: Any) -> None:
        self._path, self._block_bytes, self._encoding = path, block_bytes, options.get("encoding")
        first, is_last = next(blocks(path, block_bytes, options.get("separator"), self._encoding))
        self.head = head = _Head(path, first, is_last, **{**options, "encoding": "utf_8"})
        self._separator = head.grid.source.written_separator
        self.context = columns_of(context_of(head.frame) if context is None else context)
        self._numbers: dict[int, np.ndarray] = {}  # of the context, by column, as they were first read

    def require_same_reading(self, context: pd.DataFrame) -> None:
        """Raise if a block makes other numbers of the context than an earlier one did, as 1.234.567 does of 1.234."""
        for place, values in enumerate(column_arrays(context)):
            if values.dtype.kind in "if":
                numbers = np.array(values, float)
                if not np.array_equal(numbers, self._numbers.setdefault(place, numbers), equal_nan=True):
                    raise FileFormatError(
                        f"Only far down does {self.head.name} show which mark {context.columns[place]} has for "
                        "decimals. Set the `decimal` option to '.' or ','."
                    )

    def __iter__(self) -> Iterator["Block"]:
        line = 1
        for text, is_last in blocks(self._path, self._block_bytes, self._separator, self._encoding):
            yield Block(self, self._grid(text, line, is_last))
            line += line_ends(text)

    def _grid(self, text: bytes, line: int, is_last: bool) -> Grid:
        grid = copy.copy(self.head.grid)
        if line > 1:
            grid.source = Delimited(text, self._separator, self.head.name, line)
            if is_last and grid.source.head:
                drop_notes(grid.source)
            grid.first = next(iter(grid.source.head), None)
        if grid.first is None:
            grid.columns = [pa.chunked_array([], pa.string())] * len(grid.kept)
            return grid
        columns = without_empty_rows(grid.source.columns(grid.first, grid.width))
        for place, column in enumerate(columns):
            if place not in grid.kept and not is_empty(column):
                raise FileFormatError(
                    f"Column {place + 1} of {self.head.name} has no name, and values only far down. Give it a name."
                )
        grid.columns = [columns[place] for place in grid.kept]
        if is_last:
            grid.drop_totals()
        return grid


class Block(TableFile):
    """Some consecutive rows of a text file, whose cells become values only when `frame` is asked for."""

    grid: Grid

    def __init__(self, file: TextFile, grid: Grid) -> None:
        self.name, self.spelling, self.grid = file.head.name, file.head.spelling, grid
        self._file = file

    @property
    def raw(self) -> pd.DataFrame:
        """The cells as they were written."""
        columns = map(pd.arrays.ArrowExtensionArray, self.grid.columns)
        return pd.DataFrame(dict(zip(self._file.head.frame.columns, columns, strict=True)), copy=False)

    @cached_property
    def frame(self) -> pd.DataFrame:  # type: ignore[override]
        """The values."""
        count, context = len(self.grid.columns[0]), self._file.context
        pairs = zip(self.grid.columns, context, strict=True)
        try:
            frame = self._file.head.values([pa.chunked_array(own.chunks + more.chunks) for own, more in pairs])
        except CellError as error:
            place = self.place(error.row) if error.row < count else self.name
            raise CellError(error.problem, error.row, place) from None
        self._file.require_same_reading(frame[count:])
        return frame[:count]


def columns_of(raw: pd.DataFrame) -> list[pa.ChunkedArray]:
    """Return the columns of a frame of text."""
    return [pa.chunked_array([as_texts(column)]) for _, column in raw.items()]


def context_of(raw: pd.DataFrame) -> pd.DataFrame:
    """Return a few rows from all over some others."""
    return raw.take(range(0, len(raw), len(raw) // _CONTEXT_ROWS + 1))
