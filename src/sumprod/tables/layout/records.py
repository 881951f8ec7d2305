"""The rows of a text file or a sheet before it is known which are titles, names, data or notes."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from sumprod.data.arrow import Cells
from sumprod.data.parsing.dates import DATE, TIME
from sumprod.data.parsing.numbers import NUMBER_LIKE
from sumprod.data.parsing.spelling import GAPS, GAPS_AMONG_MEASUREMENTS

HEAD_ROWS = 100  # by which the layout is found; chosen by hand
COLUMNS_SEEN = 50  # likewise

_GAPS = {*map(str.lower, GAPS), *GAPS_AMONG_MEASUREMENTS}
_TIME_OR_MONTH = re.compile(rf"(?i)(?:-?\d+ days?,? )?{TIME}|\d{{4}}-\d\d")
_PHRASE = re.compile(r"[^\W\d]{2}:? +\S")


class Record(NamedTuple):
    """One row, with the trimmed text of each cell."""

    cells: list[str]
    line: int  # counted from 1
    start: int  # offsets in the source: bytes of text, or rows of a sheet
    stop: int
    is_marked_as_text: bool  # whether every cell is in quotes, or stored as text

    @property
    def filled(self) -> int:
        """The number of cells that are not empty."""
        return len(self.cells) - self.cells.count("")


class Source(Protocol):
    """Delimited text or a sheet."""

    name: str
    head: list[Record]  # the first rows that are not empty
    end: int  # the offset after the last row

    def backwards(self) -> Iterator[Record]:
        """Yield some last rows, empty ones included, from the end upwards."""

    def columns(self, start: int, stop: int, width: int) -> list[Cells]:
        """Return the rows between two offsets as so many columns, in which an empty cell is null."""

    def line_of(self, row: int, start: int, width: int) -> int:
        """Return the line of one of the rows that `columns` gives. This may be slow, so it is for messages."""

    def place(self, line: int) -> str:
        """Return the words for a line of the file, such as `penguins.csv, line 17`."""


def usual_width(widths: Iterable[int]) -> int:
    """Return the commonest number of cells in a row. One cell counts only if no row has more, since titles have one."""
    return Counter([width for width in widths if width > 1] or [1]).most_common(1)[0][0]


def is_gap(cell: str) -> bool:
    """Return whether a cell is empty, or spells a gap."""
    return cell.lower() in _GAPS


@functools.lru_cache(4096)
def is_value(cell: str) -> bool:
    """Return whether a cell is a number, a date, a time or a boolean."""
    if NUMBER_LIKE.fullmatch(cell) or DATE.match(cell) or _TIME_OR_MONTH.fullmatch(cell):
        return True
    return cell.lower() in ("true", "false")


def is_word(cell: str) -> bool:
    """Return whether a cell is neither a value nor a gap."""
    return not is_gap(cell) and not is_value(cell)


def is_phrase(cell: str) -> bool:
    """Return whether a cell holds several words, as a note does."""
    return bool(_PHRASE.search(cell))
