"""Cutting a text file into blocks of whole rows."""

import csv
import io
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sumprod.decoding import as_utf8, decode, wrong_encoding
from sumprod.errors import LimitError
from sumprod.files import opened
from sumprod.limits import MAX_LINE
from sumprod.tables.delimited import HEAD_ROWS, Delimited


def blocks(path: Path, size: int, separator: str | None, encoding: str | None) -> Iterator[tuple[bytes, bool]]:
    """Yield a file's text as UTF-8, in blocks of whole rows of about `size` bytes, and whether each is the last."""
    with opened(path) as stream:
        if encoding is None and (marked := decode(stream.peek(4)[:4])[1]).startswith(("utf-16", "utf-32")):
            encoding = marked  # the end of a line is not one byte there, so the text is decoded before it is cut
        rest = b""
        for piece, is_last in _pieces(stream, size, encoding, path.name):
            text = rest + piece
            end = len(text) if is_last else _end_of_rows(text, separator, path.name)
            if len(rest := text[end:]) > MAX_LINE:
                raise LimitError(f"{path.name} has a row of over {MAX_LINE:,} bytes, or a quote that never closes.")
            if end:
                yield as_utf8(text[:end], encoding and "utf_8", path.name), is_last


def line_ends(text: bytes) -> int:
    """Return the number of lines that end in a text."""
    return text.count(b"\n") or text.count(b"\r")


def _pieces(stream: Any, size: int, encoding: str | None, name: str) -> Iterator[tuple[bytes, bool]]:
    """Yield pieces of the text, and whether each is the last. That one is never short, so it shows any footer whole."""
    try:
        source: Any = stream if encoding is None else io.TextIOWrapper(stream, encoding, newline="")
        piece, is_last = source.read(size), False
        while not is_last:
            following = source.read(size // 8)
            if is_last := len(following) < size // 8:
                piece += following
            yield piece if encoding is None else piece.encode(), is_last
            piece = following + source.read(size - len(following))
    except (LookupError, UnicodeError) as error:
        raise wrong_encoding(name, error) from None


def _end_of_rows(text: bytes, separator: str | None, name: str) -> int:
    """Return the end of the last row that is surely complete, or 0."""
    end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
    if text.count(b'"', 0, end) % 2 == 0:
        return end
    # Either a quoted cell goes on past this line, or some quote is only a letter, as in 5" pipe.
    lines = text[:end].splitlines(keepends=True)
    start = b"".join(lines[:HEAD_ROWS]).decode("latin-1").replace('"', "")
    mark = Delimited(start.encode(), separator, name).separator if separator != " " else " "
    rows = csv.reader((line.decode("latin-1") for line in lines), delimiter=mark, skipinitialspace=mark != " ")
    try:
        ends = deque((rows.line_num for _ in rows), maxlen=2)
    except csv.Error:
        return end  # the block's reader names the line
    return sum(map(len, lines[: ends[0]])) if len(ends) == 2 else 0
