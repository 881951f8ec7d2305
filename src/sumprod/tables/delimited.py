"""Splitting text into cells. Arrow splits the rows of data; `csv` reads the first lines and locates faults."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sumprod.errors import FileFormatError, InputError, LimitError
from sumprod.jit import kernel
from sumprod.limits import MAX_COLUMNS, MAX_LINE
from sumprod.wording import counted

HEAD_ROWS = 100

_SPACES = " "  # the separator that stands for any run of spaces and tabs
_SEPARATORS = ("\t", ";", "|", _SPACES, ",")  # a tie goes to the one that is rarer inside a cell
_NO_SEPARATOR = "\x1f"
_TAIL = 1 << 16  # the bytes at the end in which notes and empty lines are sought
_SPACE, _TAB, _LINE_FEED, _RETURN, _QUOTE = b' \t\n\r"'
_EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?(?=[\r\n])', re.IGNORECASE)


class Record(NamedTuple):
    """One row as the file has it. Lines count from 1."""

    cells: list[str]
    line: int
    start: int  # its offset in bytes
    is_quoted: bool  # whether every cell is in quotes


class Delimited:
    """UTF-8 text with one row to a line, and `head`, its first rows that are not empty.

    A block from the middle of a file starts on `first_line`.
    """

    def __init__(self, text: bytes, separator: str | None, name: str, first_line: int = 1) -> None:
        if hint := _EXCEL_HINT.match(text):
            text, separator = text[hint.end() :], separator or hint[1].decode()
        separator = "\t" if separator == r"\t" else separator or _find_separator(text, name)
        if len(separator.encode()) != 1 or separator in '"\r\n':
            raise InputError(f"The separator must be one character, such as ';', or ' ' for spaces, not {separator!r}.")
        self.written_separator = separator  # in `text`, runs of spaces have become tabs
        if separator == _SPACES:
            text, separator = _with_tabs(text), "\t"
        elif b'"' in text and (mark := separator.encode()) + b' "' in text:  # Arrow sees no quote after a space
            text = re.sub(b'("[^"]*")|(?<=' + re.escape(mark) + b') +(?=")', rb"\1", text)
        self.text, self.separator, self.name, self._first_line = text, separator, name, first_line
        self.head = list(islice(self.records(), HEAD_ROWS))

    def records(self) -> Iterator[Record]:
        """Yield the rows that are not empty."""
        taken: list[str] = []
        line, start = self._first_line, 0

        def lines() -> Iterator[str]:
            for text in _lines(self.text, self.name):
                taken.append(text)
                yield text
            taken.append("")  # only a quote that is still open makes the reader ask for more

        try:
            for cells in csv.reader(lines(), delimiter=self.separator):
                if len(cells) > MAX_COLUMNS:
                    raise LimitError(f"A row has more than {MAX_COLUMNS:,} cells. ({self.name}, line {line})")
                raw = "".join(taken)
                if len(taken) > 1:
                    next(csv.reader(taken, delimiter=self.separator, strict=True))
                if any(cells := list(map(str.strip, cells))):
                    is_quoted = raw[0] == '"' and raw.count(f'"{self.separator}"') >= len(cells) - 1
                    yield Record(cells, line, start, is_quoted)
                line, start = line + len(taken), start + len(raw.encode())
                taken.clear()
        except csv.Error:
            problem = f"A quote is not closed, or a cell has over {csv.field_size_limit():,} characters"
            raise FileFormatError(f"{problem}. ({self.name}, line {line})") from None

    def columns(self, first: Record, width: int) -> list[pa.ChunkedArray]:
        """Return the cells of a row and of all later ones, as columns of text in which an empty cell is null."""
        names = list(map(str, range(width)))
        has_quotes = self.text.find(b'"', first.start) >= 0
        longest = max(sum(map(len, record.cells)) + width for record in self.head)
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(self._ended())[first.start :]),
                pyarrow.csv.ReadOptions(column_names=names, block_size=min(max(2048 * longest, 1 << 21), 1 << 28)),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=has_quotes, invalid_row_handler=self._triage
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    check_utf8=False,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid as error:
            self._check_rows(first, width)
            raise FileFormatError(f"{self.name} cannot be read as a table ({error}).") from None
        if has_quotes and table.num_rows < self._count_lines(first.start):  # an open quote swallows rows unnoticed
            self._check_rows(first, width)
        return table.columns

    def last_lines(self) -> list[str]:
        """Return some whole lines from the end, with their line ends."""
        lines = self.text[-_TAIL:].splitlines(keepends=True)
        return [line.decode() for line in lines[len(self.text) > _TAIL :][-HEAD_ROWS:]]

    def cut(self, size: int) -> None:
        """Drop some bytes from the end."""
        self.text = self.text[: len(self.text) - size]
        self.head = [record for record in self.head if record.start < len(self.text)]

    def refuse_width(self, record: Record, width: int) -> FileFormatError:
        """Return the error for a row with too few or too many cells."""
        count = counted(len(record.cells), "cell")
        return FileFormatError(
            f"The row that starts with {record.cells[0][:40]!r} has {count} where the others have {width}, separated "
            f"by {self.written_separator!r}. Mend it, or set the `separator` option. ({self.name}, line {record.line})"
        )

    def _ended(self) -> bytes:
        return self.text if self.text.endswith((b"\n", b"\r")) else self.text + b"\n"

    def _count_lines(self, start: int) -> int:
        stop = len(self.text) - len(tail := self.text[-_TAIL:]) + len(tail.rstrip())
        letters = np.frombuffer(self.text, np.uint8)[start:stop]
        return 1 + max(int(np.count_nonzero(letters == end)) for end in (_LINE_FEED, _RETURN))

    def _triage(self, row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(self.separator, "").strip() else "skip"

    def _check_rows(self, first: Record, width: int) -> None:
        for record in self.records():
            if record.line >= first.line and len(record.cells) != width:
                raise self.refuse_width(record, width)


def usual_width(widths: list[int]) -> int:
    """Return the commonest number of cells in a row. One cell counts only if no row has more, since titles have one."""
    return Counter([width for width in widths if width > 1] or [1]).most_common(1)[0][0]


def _lines(text: bytes, name: str) -> Iterator[str]:
    stream = io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")
    while line := stream.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise LimitError(f"A line of {name} is longer than the limit of {MAX_LINE:,} characters.")
        yield line


def _with_tabs(text: bytes) -> bytes:
    """Return text with one tab for each run of spaces and tabs between two cells."""
    letters = np.empty(len(text), np.uint8)
    return letters[: _copy_with_tabs(np.frombuffer(text, np.uint8), letters)].tobytes()


@kernel
def _copy_with_tabs(letters: np.ndarray, copy: np.ndarray) -> int:
    length, is_quoted, is_in_line, owes_tab = 0, False, False, False
    for letter in letters:
        if not is_quoted and letter in (_SPACE, _TAB):
            owes_tab = is_in_line
            continue
        is_in_line = letter not in (_LINE_FEED, _RETURN)
        if owes_tab and is_in_line:
            copy[length] = _TAB
            length += 1
        copy[length] = letter
        length, owes_tab, is_quoted = length + 1, False, is_quoted != (letter == _QUOTE)
    return length


def _find_separator(text: bytes, name: str) -> str:
    """Return the separator that gives the most of the first rows the same number of cells."""
    head = "".join(islice(filter(str.strip, _lines(text, name)), HEAD_ROWS))
    if re.fullmatch(r"[^\d\s,;][^,;\r\n]*+([\r\n]+-?\d+(,\d+)? *+)++\s*", head):  # one column, with decimal commas
        return ";"
    shares = {separator: _regularity(head, separator) for separator in _SEPARATORS}
    best = max(shares, key=shares.__getitem__)
    is_aligned = best == "\t" and re.search(r"\d\.?  +-?\d", head)  # columns of numbers, of which one ends in a tab
    if is_aligned and shares[_SPACES] == shares[best]:
        return _SPACES
    return best if shares[best] else _NO_SEPARATOR


def _regularity(head: str, separator: str) -> float:
    """Return the share of rows that have the usual number of cells, or 0 if the separator cannot be the right one."""
    if separator not in head:
        return 0.0
    # Emptied of what is in quotes, a line has one more cell than it has separators.
    lines = re.split(r"[\r\n]+", re.sub(r'(?<![^\s,;|])(?:"[^"]*")+', '""', head).strip("\r\n"))
    widths = [len(line.split(None if separator == _SPACES else separator)) for line in lines]
    width = usual_width(widths)
    if 2 * widths.count(1) > len(widths):
        return 0.0
    share = widths.count(width) / len(widths)
    if separator != _SPACES:
        return share
    # Cells hold spaces all the time, so spaces separate only regular rows or numbers, and only if nothing else does.
    head = re.sub(r"(?<!\S)-?\d+,\d+(?!\S)", "0", head)
    is_likely = (widths[0] > 1 and share >= 0.8) or re.search(r"(?<!\S)-?[\d.]+[ \t]+-?[\d.]+(?!\S)", head)
    return share if is_likely and not any(_regularity(head, mark) for mark in ";|,") else 0.0
