"""A table on disk, of any length."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import accumulate, count, islice
from typing import Any, Self

import pandas as pd

from sumprod.data.parsing.spelling import Spelling
from sumprod.data.variables import Variable
from sumprod.errors import CellError, ImpossibleEvidenceWarning, InputError, SumprodWarning, collecting_warnings, warn
from sumprod.files import PathLike, as_path, opened
from sumprod.tables.formats import workbooks
from sumprod.tables.formats.delimited import line_ends
from sumprod.tables.formats.parquet import is_parquet
from sumprod.tables.options import checked_options
from sumprod.tables.parts import Part
from sumprod.tables.reading import read_grid
from sumprod.tables.stream.base import Parts, Result
from sumprod.tables.stream.parquet import batches, shape_of
from sumprod.tables.stream.text import Block, TextFile, cells_of, few_rows, raw_frame
from sumprod.wording import counted

# The sizes of parts, all chosen by hand
BLOCK_BYTES = 1 << 23  # of text
BATCH_CELLS = 1 << 20  # of Parquet, and of rows that are drawn
_MOST_BLOCKS = 32  # of text that is read whole because it has few rows
_MANY_COLUMNS = 128  # above this, batches grow with the width
_LONG_LINE = 1024  # bytes, above which blocks do


def batch_rows(columns: int) -> int:
    """Return the rows in a batch. A wide table has more cells in one, since each column of each batch costs time."""
    narrow = BATCH_CELLS // max(columns, 1)
    return max(narrow, min(BATCH_CELLS // _MANY_COLUMNS, 8 * narrow), 1)


class Files(Parts):
    """A file of any length, or a folder of Parquet files. It takes the options of `read_table`.

    Wherever a path is taken as rows, this can stand for it, as in `sp.fit(Files("visits.csv", missing=["-999"]))`.
    """

    def __init__(self, path: PathLike, **options: Any) -> None:
        self.path = as_path(path)
        if not self.path.exists():
            raise InputError(f"There is no file {path}.")
        self._options = checked_options(**options)
        self._context: pd.DataFrame | None = None  # see `TextFile`

    def __iter__(self) -> Iterator[Part]:
        """Yield the parts, of which there is at least one. Each knows where its rows are in the file."""
        if self.whole is not None:
            return iter([self.whole])
        if self._text is not None:
            return iter(self._text)
        return batches(self.path, batch_rows, self._options)

    @cached_property
    def whole(self) -> Part | None:
        """The table, if it is short or cannot be read in parts, as a workbook or a pipe cannot."""
        if self.path.is_dir() or (self.path.is_file() and (self._is_parquet or self._is_long_text())):
            return None
        return self._read_whole()

    def whole_if_short(self, most_rows: Callable[[int], float]) -> Part | None:
        """Return the table, if it is one file with at most `most_rows(columns)` rows. Finding out is quick."""
        if self.whole is not None or self.path.is_dir():
            return self.whole
        if self._is_parquet:
            rows, columns = shape_of(self.path)
            is_short = rows <= most_rows(columns)
        else:
            is_short = self._has_at_most_lines(most_rows(len(self.names)))
        return self._read_whole() if is_short else None

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return (next(iter(self)) if self._text is None else self._text.head).names

    @property
    def has_header(self) -> bool | None:
        """Whether a row of the file names the columns, or None for Parquet."""
        first = self.whole if self._text is None else self._text.head
        return None if first is None or first.grid.form == "parquet" else first.grid.has_header

    @property
    def spelling(self) -> Spelling:
        return Spelling() if self._text is None else self._text.head.grid.spelling

    def fold(
        self, function: Callable[..., Result], add: Callable[[Result, Result], Result], *shared: Any, raw: bool = False
    ) -> Result:
        def results() -> Iterator[Result]:
            start = 0
            for part in self:
                frame = raw_frame(part) if raw and isinstance(part, Block) else part.frame
                with part.placing_errors():
                    yield function(frame, start, *shared)
                start += len(frame)

        return reduce(add, results())

    def joined(self, function: Callable[..., pd.DataFrame], *shared: Any, seeded: bool = False) -> pd.DataFrame:
        return pd.concat([answer for _, answer in self.answers(function, *shared)], ignore_index=True)

    def answers(self, function: Callable[..., Result], *shared: Any) -> Iterator[tuple[Part, Result]]:
        """Yield each part with `function(frame, part_number, *shared)`. Each warning is given once for all parts."""
        notices = _Notices()
        parts = None  # opened within the first round, as that gives warnings too
        first_row = 0
        for number in count():
            with collecting_warnings() as collected:
                parts = parts or iter(self)
                if (part := next(parts, None)) is None:
                    break
                with part.placing_errors():
                    answer = function(part.frame, number, *shared)
            notices.take(collected, part, first_row)
            yield part, answer
            first_row += len(part.grid)
        notices.finish()

    def read_by(self, variables: Iterable[Variable]) -> Self:
        return self._with_options(variables=tuple(variables))

    def with_fixed_types(self) -> Self:
        """Return the same rows, in which a column that no variable reads is text in all blocks if it is in any.

        Otherwise a column of codes could lose its zeros in the blocks where it looks like numbers. This takes a pass.
        """
        if self._text is None or self._options.text is True:
            return self
        read = {variable.name for variable in self._options.variables}.union(self._options.text)
        others = {name: position for position, name in enumerate(self.names) if name not in read}
        kinds = defaultdict(set)
        with collecting_warnings():  # the pass that follows gives them
            for block in self._text if others else ():
                for name, position in others.items():
                    values = block.column_of(name, block.cells_with_context[position])
                    if not pd.isna(values).all():
                        kinds[name].add((values.dtype.kind.replace("i", "f"), getattr(values, "tz", None)))
        varying = [name for name, found in kinds.items() if len(found) > 1]
        return self._with_options(text=(*self._options.text, *varying)) if varying else self

    def typed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Also let these rows settle, for later passes, what a block of the file leaves open."""
        if self._text is None:
            return rows
        self._context = few_rows(rows)
        self._options = replace(self._options, header=self.has_header)
        try:
            return self._text.head.values_of(cells_of(rows)).set_axis(rows.index)
        except CellError as error:
            row = int(rows.index[error.row])
            raise CellError(error.problem, row, self.place(row)) from None

    def place(self, row: int) -> str:
        """This reads the file again, up to the row."""
        for part in self:
            if row < len(part.grid):
                return part.place(row)
            row -= len(part.grid)
        return self.path.name

    def _with_options(self, **changes: Any) -> Self:
        other = copy.copy(self)
        other._options = replace(self._options, **changes)
        for cached in ("whole", "_text"):
            vars(other).pop(cached, None)
        return other

    def _read_whole(self) -> Part:
        return Part(self.path.name, read_grid(self.path, self._options), self._options, for_learning=True)

    def _is_long_text(self) -> bool:
        with opened(self.path) as stream:
            start = stream.read(BLOCK_BYTES + 1)
        is_gzipped_parquet = start.startswith(b"PAR1\x15")
        return len(start) > BLOCK_BYTES and not start.startswith(workbooks.SIGNATURES) and not is_gzipped_parquet

    def _has_at_most_lines(self, most: float) -> bool:
        with opened(self.path) as stream:
            blocks = islice(iter(partial(stream.read, BLOCK_BYTES), b""), _MOST_BLOCKS)
            return all(lines <= most for lines in accumulate(map(line_ends, blocks))) and not stream.read(1)

    @cached_property
    def _is_parquet(self) -> bool:
        if self.path.is_dir():
            return True
        with self.path.open("rb") as file:
            return is_parquet(file.read(1000), self.path.name)

    @cached_property
    def _text(self) -> TextFile | None:
        if self.whole is not None or self._is_parquet:
            return None
        with opened(self.path) as stream:
            line_bytes = BLOCK_BYTES / max(line_ends(stream.read(BLOCK_BYTES)), 1)
        growth = min(max(line_bytes / _LONG_LINE, 1), 4)
        return TextFile(self.path, int(BLOCK_BYTES * growth), self._options, self._context)


class _Notices:
    """The warnings of many parts. Each is passed on once, and those about impossible rows are joined into one."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._count = 0  # of impossible rows
        self._rows: list[int] = []  # the first of them
        self._ending = ""  # of the message: what becomes of them, and where the first is

    def take(self, notices: Iterable[SumprodWarning], part: Part, first_row: int) -> None:
        for notice in notices:
            if isinstance(notice, ImpossibleEvidenceWarning):
                if not self._count:
                    outcome = str(notice).rpartition(", so ")[2]
                    self._ending = f"{outcome} (the first: {part.place(notice.rows[0])})"
                self._count += len(notice.rows)
                self._rows += [first_row + row for row in notice.rows[: BATCH_CELLS - len(self._rows)]]
            elif str(notice) not in self._given:
                self._given.add(str(notice))
                warn(notice)

    def finish(self) -> None:
        if self._count:
            message = f"The model gives probability zero to {counted(self._count, 'row')}, so {self._ending}"
            warn(ImpossibleEvidenceWarning(message, self._rows))
