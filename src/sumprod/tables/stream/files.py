"""A table on disk, of any length."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from itertools import accumulate, islice
from typing import Any, Self

import pandas as pd

from sumprod.data.variables import Variable
from sumprod.errors import CellError, ImpossibleEvidenceWarning, InputError, collecting_warnings, warn
from sumprod.files import PathLike, as_path, opened
from sumprod.tables import workbooks
from sumprod.tables.blocks import line_ends
from sumprod.tables.long_text import Block, TextFile, columns_of, context_of
from sumprod.tables.parquet import is_parquet
from sumprod.tables.reading import TableFile, require_options
from sumprod.tables.stream.base import Parts, Result
from sumprod.wording import counted

BLOCK_BYTES = 1 << 23  # of text
BATCH_CELLS = 1 << 20  # of Parquet, and of rows that are drawn
_MOST_BLOCKS = 32  # of text that is read whole because it has few rows
_MANY_COLUMNS, _LONG_LINE = 128, 1024  # above these, parts grow with the width


def batch_rows(columns: int) -> int:
    """Return the rows in a batch. A wide table has more cells in one, since each column of each batch costs time."""
    narrow = BATCH_CELLS // max(columns, 1)
    return max(narrow, min(BATCH_CELLS // _MANY_COLUMNS, 8 * narrow), 1)


class Files(Parts):
    """A file of any length, or a folder of Parquet files. It takes the options of `read_table`.

    Wherever a path is taken as rows, this can stand for it, as in `sp.fit(Files("visits.csv", missing=["-999"]))`.
    """

    def __init__(self, path: PathLike, **options: Any) -> None:
        self.path, self._options = as_path(path), options
        if not self.path.exists():
            raise InputError(f"There is no file {path}.")
        require_options(options)
        self._context: pd.DataFrame | None = None

    def __iter__(self) -> Iterator[TableFile]:
        """Yield the parts, of which there is at least one. Each knows where its rows are in the file."""
        if self.whole is not None:
            return iter([self.whole])
        if self._text is not None:
            return iter(self._text)
        from sumprod.tables.long_parquet import batches

        return batches(self.path, batch_rows, self._options.get("variables") or ())

    @cached_property
    def whole(self) -> TableFile | None:
        """The table, if it is short or cannot be read in parts, as a workbook or a pipe cannot."""
        if self.path.is_dir():
            return None
        if self.path.is_file():
            if self._is_parquet:
                return None
            with opened(self.path) as stream:
                start = stream.read(BLOCK_BYTES + 1)
            if len(start) > BLOCK_BYTES and not start.startswith((*workbooks.SIGNATURES, b"PAR1\x15")):
                return None
        return TableFile(self.path, **self._options)

    def whole_if_short(self, most_rows: Callable[[int], float]) -> TableFile | None:
        """Return the table, if it is one file with at most `most_rows(columns)` rows. Finding out is quick."""
        if self.whole is not None or self.path.is_dir():
            return self.whole
        if self._text is None:
            from sumprod.tables.long_parquet import shape_of

            rows, columns = shape_of(self.path)
        else:
            columns = len(self.names)
            with opened(self.path) as stream:
                pieces = islice(iter(partial(stream.read, BLOCK_BYTES), b""), _MOST_BLOCKS)
                lines = accumulate(map(line_ends, pieces))
                if any(count > most_rows(columns) for count in lines) or stream.read(1):
                    return None
            rows = 0
        return TableFile(self.path, **self._options) if rows <= most_rows(columns) else None

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return (next(iter(self)) if self._text is None else self._text.head).frame.columns.tolist()

    @property
    def has_header(self) -> bool | None:
        """Whether a row of the file names the columns, or None for Parquet."""
        table = self.whole if self._text is None else self._text.head
        return None if table is None or table.grid is None else table.grid.header is not None

    @property
    def spelling(self) -> Any:
        """How raw cells are spelled, or None if they have types already."""
        return self._text and self._text.head.spelling

    def fold(
        self, function: Callable[..., Result], add: Callable[[Result, Result], Result], *shared: Any, raw: bool = False
    ) -> Result:
        def results() -> Iterator[Result]:
            start = 0
            for part in self:
                frame = part.raw if raw and isinstance(part, Block) else part.frame
                with part.placing_errors():
                    yield function(frame, start, *shared)
                start += len(frame)

        return reduce(add, results())

    def joined(self, function: Callable[..., pd.DataFrame], *shared: Any, seeded: bool = False) -> pd.DataFrame:
        return pd.concat([answer for _, answer in self.answers(function, *shared)], ignore_index=True)

    def answers(self, function: Callable[..., Result], *shared: Any) -> Iterator[tuple[TableFile, Result]]:
        """Yield each part with `function(frame, part_number, *shared)`. One warning tells of all impossible rows."""

        def answered() -> Iterator[tuple[TableFile, Result]]:
            for number, part in enumerate(self):
                with part.placing_errors():
                    answer = function(part.frame, number, *shared)
                yield part, answer

        start, count, first, rows, outcome = 0, 0, "", list[int](), ""
        results, given = answered(), set[str]()
        while True:
            with _held_back(given) as notices:
                result = next(results, None)
            if result is None:
                break
            for notice in notices:
                first, outcome = first or result[0].place(notice.rows[0]), str(notice).rpartition(", so ")[2]
                count += len(notice.rows)
                rows += [start + row for row in notice.rows[: BATCH_CELLS - len(rows)]]
            yield result
            start += len(result[0].frame)
        if count:
            message = f"The model gives probability zero to {counted(count, 'row')}, so {outcome}"
            warn(ImpossibleEvidenceWarning(f"{message} (the first: {first})", rows))

    def read_by(self, variables: Iterable[Variable]) -> Self:
        other = copy.copy(self)
        other._options = {**self._options, "variables": tuple(variables)}
        for cached in ("whole", "_text"):
            vars(other).pop(cached, None)
        return other

    def typed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Also let these rows settle, for later passes, what a block of the file leaves open."""
        if self._text is None:
            return rows
        self._context, self._options = context_of(rows), {**self._options, "header": self.has_header}
        try:
            return self._text.head.values(columns_of(rows)).set_axis(rows.index)
        except CellError as error:
            row = int(rows.index[error.row])
            raise CellError(error.problem, row, self.place(row)) from None

    def place(self, row: int) -> str:
        """This reads the file again, up to the row."""
        for part in self:
            if row < (count := len(part.raw if isinstance(part, Block) else part.frame)):
                return part.place(row)
            row -= count
        return self.path.name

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
            line = BLOCK_BYTES / max(line_ends(stream.read(BLOCK_BYTES)), 1)
        return TextFile(self.path, int(BLOCK_BYTES * min(max(line / _LONG_LINE, 1), 4)), self._context, **self._options)


@contextmanager
def _held_back(given: set[str]) -> Iterator[list[ImpossibleEvidenceWarning]]:
    """Yield a list that takes the warnings about impossible rows. Others pass, unless they were `given` before."""
    kept: list[ImpossibleEvidenceWarning] = []
    with collecting_warnings() as notices:
        yield kept
    for notice in notices:
        if isinstance(notice, ImpossibleEvidenceWarning):
            kept.append(notice)
        elif str(notice) not in given:
            given.add(str(notice))
            warn(notice)
