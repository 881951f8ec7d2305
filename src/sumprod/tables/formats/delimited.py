"""Reading delimited text. Arrow splits the rows of data; `csv` reads the first and last lines, and locates faults."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sumprod.data.arrow import Cells
from sumprod.decoding import decode
from sumprod.errors import FileFormatError, InputError, LimitError, warn
from sumprod.limits import MAX_COLUMNS, MAX_LINE
from sumprod.tables.formats.separators import SPACES, find_separator, with_tabs
from sumprod.tables.layout.records import HEAD_ROWS, Record, is_phrase
from sumprod.wording import counted

_TAIL_BYTES = 1 << 16  # in which notes and empty lines are sought
_SAMPLE_BYTES = 10_000  # of which few may be control characters
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x19]")
_EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?(?=[\r\n])', re.IGNORECASE)
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|[\r\n]|$)")


def as_utf8(contents: bytes, encoding: str | None, name: str) -> bytes:
    """Return the text of a table in UTF-8, which is what Arrow reads."""
    try:
        text, used = (contents.decode(encoding), encoding) if encoding else decode(contents)
        is_unchanged = text.isascii() and len(text) == len(contents)  # which spares most files a copy
        utf8 = contents if is_unchanged else text.removeprefix("\ufeff").encode()
    except (LookupError, UnicodeError) as error:
        raise wrong_encoding(name, error) from None
    if not encoding and not used.startswith("utf"):
        advice = "If its letters look wrong, set the `encoding` option."
        warn(f"{name} is not Unicode, and was read as {used}. {advice}")
    return utf8


def wrong_encoding(name: str, error: Exception) -> FileFormatError:
    """Return the error for a table that cannot be decoded."""
    return FileFormatError(f"{name} needs another value of the `encoding` option ({error}).")


def line_ends(text: bytes) -> int:
    """Return the number of lines that end in a text."""
    return text.count(b"\n") or text.count(b"\r")


class Delimited:
    """UTF-8 text with one row to a line, as a `Source` of rows. Its first line has the number `first_line`."""

    def __init__(self, text: bytes, separator: str | None, name: str, first_line: int = 1, skip: int = 0) -> None:
        self.name = name
        if len(_CONTROL.findall(text[:_SAMPLE_BYTES])) > min(len(text), _SAMPLE_BYTES) / 30:
            advice = "or it needs the `encoding` option, as a long file in 'utf-16' does"
            raise FileFormatError(f"{name} is not text, Parquet or Excel, {advice}.")
        if hint := _EXCEL_HINT.match(text):
            separator = separator or hint[1].decode()
            text = text[hint.end() :]
        if skip:
            text = text[sum(len(line[0]) for line in islice(_LINE.finditer(text), skip)) :]
        self._starts_file = first_line == 1
        self._first_line = first_line + skip
        self.separator = _checked(separator or find_separator(self._first_lines(text)))
        self._mark = "\t" if self.separator == SPACES else self.separator  # between the cells of `_text`
        self._text = with_tabs(text) if self.separator == SPACES else _with_regular_quotes(text, self._mark)
        self.end = len(self._text)
        self.head = list(islice((record for record in self._records() if record.filled), HEAD_ROWS))

    def backwards(self) -> Iterator[Record]:
        lines = self._text[-_TAIL_BYTES:].splitlines(keepends=True)
        if self.end > _TAIL_BYTES:
            del lines[0]  # it may be cut
        stop = self.end
        while lines:
            row = self._pop_row(lines)
            try:
                cells = next(csv.reader([row.decode()], delimiter=self._mark))
            except csv.Error:
                return
            yield Record(list(map(str.strip, cells)), 0, stop - len(row), stop, is_marked_as_text=False)
            stop -= len(row)

    def _pop_row(self, lines: list[bytes]) -> bytes:
        """Remove the last row from some lines. An odd quote ends a cell of several lines, or else is a letter."""
        first = len(lines) - 1
        if lines[first].count(b'"') % 2:
            opening = next((above for above in reversed(range(first)) if lines[above].count(b'"') % 2), first)
            rows = csv.reader(map(bytes.decode, lines[opening:]), delimiter=self._mark)
            with suppress(csv.Error):
                next(rows)
            if opening + rows.line_num == len(lines):
                first = opening
        row = b"".join(lines[first:])
        del lines[first:]
        return row

    def columns(self, start: int, stop: int, width: int) -> list[Cells]:
        try:
            table = self._split(self._text, start, stop, width)
        except pa.ArrowInvalid:
            evened = self._evened(start, stop, width)
            try:
                return self._split(evened, 0, len(evened), width).columns
            except pa.ArrowInvalid as error:
                raise FileFormatError(f"{self.name} cannot be read as a table ({error}).") from None
        if self._text.find(b'"', start, stop) >= 0 and table.num_rows < self._count_lines(start, stop):
            for record in self._records():  # Arrow lets an open quote swallow rows, and this raises at one
                if record.stop >= stop:
                    break
        return table.columns

    def line_of(self, row: int, start: int, width: int) -> int:
        lines = (record.line for record in self._records() if record.start >= start and _is_row(record, width))
        return next(islice(lines, row, None))

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def _first_lines(self, text: bytes) -> str:
        return "".join(islice(filter(str.strip, _lines(text, self.name)), HEAD_ROWS))

    def _records(self) -> Iterator[Record]:
        """Yield every row."""
        taken: list[str] = []  # the lines of the row that is being read
        line = self._first_line
        start = 0

        def lines() -> Iterator[str]:
            for text in _lines(self._text, self.name):
                taken.append(text)
                yield text
            taken.append("")  # only a quote that is still open makes the reader ask for more

        try:
            for cells in csv.reader(lines(), delimiter=self._mark):
                if len(cells) > MAX_COLUMNS:
                    raise LimitError(f"A row has more than {MAX_COLUMNS:,} cells. ({self.place(line)})")
                if len(taken) > 1:
                    next(csv.reader(taken, delimiter=self._mark, strict=True))  # raises unless its quotes close
                written = "".join(taken)
                stop = start + len(written.encode())
                is_quoted = written[0] == '"' and written.count(f'"{self._mark}"') >= len(cells) - 1
                yield Record(list(map(str.strip, cells)), line, start, stop, is_quoted)
                line += len(taken)
                start = stop
                taken.clear()
        except csv.Error:
            problem = f"A quote is not closed, or a cell has over {csv.field_size_limit():,} characters"
            raise FileFormatError(f"{problem}. ({self.place(line)})") from None

    def _split(self, text: bytes, start: int, stop: int, width: int) -> pa.Table:
        """Return rows of one length as columns of text."""
        names = list(map(str, range(width)))
        rows = pa.py_buffer(text)[start:stop]
        if start == stop:
            return pa.table(dict.fromkeys(names, pa.array([], pa.string())))
        if not text.endswith((b"\n", b"\r"), start, stop):
            rows = pa.py_buffer(text[start:stop] + b"\n")
        longest = max((record.stop - record.start for record in self.head), default=0)
        return pyarrow.csv.read_csv(
            pa.BufferReader(rows),
            pyarrow.csv.ReadOptions(column_names=names, block_size=min(max(2048 * longest, 1 << 21), 1 << 28)),
            pyarrow.csv.ParseOptions(
                delimiter=self._mark,
                ignore_empty_lines=width > 1,
                newlines_in_values=text.find(b'"', start, stop) >= 0,
                invalid_row_handler=lambda row: "error" if row.text.replace(self._mark, "").strip() else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _evened(self, start: int, stop: int, width: int) -> bytes:
        """Return some rows with empty last cells added or removed, so that all have one length."""
        rows = []
        first_short = None
        for record in self._records():
            if record.start >= stop:
                break
            if record.start < start or not _is_row(record, width):
                continue
            self._check_length(record, width, is_first_short=first_short is None)
            row = self._text[record.start : record.stop].rstrip(b"\r\n")
            lacking = width - max(len(record.cells), 1)
            if lacking > 0:
                first_short = first_short or record
                row += self._mark.encode() * lacking
            elif lacking < 0:
                row = row.rsplit(self._mark.encode(), -lacking)[0]
            rows.append(row)
        if first_short is not None:
            # The later blocks of a long file name no line, so that their warnings are all one.
            where = f"the first: {self.place(first_short.line)}" if self._starts_file else self.name
            warn(f"Rows that have fewer cells than the others were read as having gaps at their ends. ({where})")
        return b"\n".join(rows)

    def _check_length(self, record: Record, width: int, is_first_short: bool) -> None:
        """Raise if a row is too long, or if it is short for another reason than that its last cells are empty."""
        is_cut_off = is_first_short and record.stop == self.end and not self._text.endswith((b"\n", b"\r"))
        is_note = len(record.cells) == 1 and is_phrase(record.cells[0])
        is_unsure = self.separator == SPACES or is_note or is_cut_off
        if any(record.cells[width:]) or (len(record.cells) < width and is_unsure):
            raise FileFormatError(
                f"The row that starts with {record.cells[0][:40]!r} has {counted(len(record.cells), 'cell')} where the "
                f"others have {width}, separated by {self.separator!r}. Mend it, or set the `separator` or the "
                f"`footer` option. ({self.place(record.line)})"
            )

    def _count_lines(self, start: int, stop: int) -> int:
        letters = np.frombuffer(self._text, np.uint8)[start : stop - 1]
        return 1 + max(int(np.count_nonzero(letters == end)) for end in b"\n\r")


def _is_row(record: Record, width: int) -> bool:
    """Return whether a record counts as a row, which an empty one does only if it has all its separators."""
    return max(len(record.cells), 1) == width or record.filled > 0


def _checked(separator: str) -> str:
    separator = "\t" if separator == r"\t" else separator
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise InputError(f"The separator must be one character, such as ';', or ' ' for spaces, not {separator!r}.")
    return separator


def _with_regular_quotes(text: bytes, separator: str) -> bytes:
    """Return text in which Arrow finds each cell's letters.

    It would take a quote after a space for a letter, and drop the quotes of a cell such as `"No" she said`.
    """
    if b'"' not in text or _are_quotes_regular(text, separator):
        return text
    mark = re.escape(separator)
    quoted = rf' *+("(?:[^"]++|"")*+")(?= *+(?:[{mark}\r\n]|\Z))'
    starts_with_quote = rf'"[^"\r\n]*+"[^{mark}\r\n]++'
    cell = re.compile(rf"(?<![^{mark}\r\n])(?:{quoted}|{starts_with_quote})".encode())
    return cell.sub(lambda found: found[1] or b'"' + found[0].replace(b'"', b'""') + b'"', text)


def _are_quotes_regular(text: bytes, separator: str) -> bool:
    """Return whether surely no cell has a space before its quotes, or letters after them. This is the fast path."""
    letters = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(letters == ord('"'))
    before = letters.take(quotes - 1, mode="clip")
    after = letters.take(quotes + 1, mode="clip")
    is_bound = np.isin(np.arange(256), list(f"{separator}\r\n".encode()))
    opens_cell = is_bound.take(before) | (quotes == 0)
    has_letter_next = ~is_bound.take(after) & (after != ord('"'))
    before_spaces = letters.take(quotes[before == ord(" ")] - 2, mode="clip")
    return not (opens_cell[:-1] & has_letter_next[1:]).any() and ord(separator) not in before_spaces


def _lines(text: bytes, name: str) -> Iterator[str]:
    stream = io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")
    while line := stream.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise LimitError(f"A line of {name} is longer than the limit of {MAX_LINE:,} characters.")
        yield line
