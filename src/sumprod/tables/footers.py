"""What people put below a table: notes, and rows of totals."""

import re
import warnings
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.errors import SumprodWarning
from sumprod.tables.delimited import Delimited, usual_width
from sumprod.tables.headers import COLUMNS_SEEN, is_word
from sumprod.tables.numbers import NUMBER_LIKE, plain_numbers
from sumprod.tables.spellings import Spelling

_END_MARK = re.compile(r"```|\x1a|\(\d+ rows?(?: affected)?\)")  # of Markdown, DOS and database shells
_REMARK = re.compile(r"(?i)[#*†] |(?:sources?|notes?):")
_PHRASE = re.compile(r"[^\W\d]{2}:? +\S")
_TOTALS = ("total", "totals", "grand total")
_SUMMARIES = ("sum", "mean", "average", "median")  # these could be states, so only a long table ends in one
_LONG = 12


def drop_notes(source: Delimited) -> None:
    """Cut off the last lines if each is marked as a remark, or is a phrase by itself below an empty row."""
    if (width := usual_width([len(row.cells) for row in source.head])) == 1:
        return
    lines, padding = source.last_lines(), f'{source.separator} \t\r\n"'
    start, is_sure = len(lines), True
    for position in reversed(range(len(lines))):
        text = lines[position].strip(padding)
        if lines[position].count('"') % 2:  # the line may be the end of a long cell
            break
        if text and not _END_MARK.fullmatch(text):
            unquoted = re.sub(r'"[^"]*"', "_", lines[position])
            marks = unquoted.rstrip(padding).count(source.separator)
            is_row = marks >= width - 1 or (marks > 0 and unquoted.count(source.separator) == width - 1)
            is_remark = not is_row and bool(_REMARK.match(text))
            if not is_remark and (marks or not _PHRASE.search(text)):
                break
            is_sure = is_sure and is_remark  # a mere phrase counts only once an empty row is found above it
        is_sure = is_sure or not text
        start = position if is_sure else start
    size = len("".join(lines[start:]).encode())
    texts = [text for line in lines[start:] if (text := line.strip(padding))]
    if texts and len(source.text) - size > source.head[0].start:
        source.cut(size)
        if notes := [text for text in texts if not _END_MARK.fullmatch(text)]:
            message = f"The note below the table in {source.name} was left out: {notes[0][:60]!r}."
            warnings.warn(message, SumprodWarning, stacklevel=5)


def without_totals(columns: list[pa.ChunkedArray], name: str, states: Collection[object]) -> list[pa.ChunkedArray]:
    """Return the columns without any last rows that sum up the others. A row that starts with one of `states` stays."""
    for _ in range(len(_SUMMARIES) + 1):
        if len(columns[0]) < 3 or not (reason := _why_totals(columns)):
            break
        if (columns[0][-1].as_py() or "").strip() in states or any(map(_ends_in_a_state, columns[:COLUMNS_SEEN])):
            break
        columns = [column[:-1] for column in columns]
        message = f"The last row of {name} {reason}, so it was left out as a row of totals. If it is data, move it up."
        warnings.warn(message, SumprodWarning, stacklevel=6)
    return columns


def _why_totals(columns: list[pa.ChunkedArray]) -> str | None:
    labels = columns[0]
    label, words = labels[-1].as_py() or "", _TOTALS + (_SUMMARIES if len(labels) > _LONG else ())
    if label.strip(" :").casefold() in words and pc.index(labels, label).as_py() == len(labels) - 1:
        return f"starts with {label!r}"
    if len(labels) > _LONG and not NUMBER_LIKE.fullmatch(label) and any(map(_ends_in_its_sum, columns[:COLUMNS_SEEN])):
        return "holds the sum of the rows above it"
    return None


def _ends_in_a_state(cells: pa.ChunkedArray) -> bool:
    """Return whether the last cell is a word that some rows above hold, but not all, as a patient's sex is."""
    last = cells[-1].as_py() or ""
    return is_word(last.strip()) and 1 < pc.sum(pc.equal(cells, last)).as_py() < len(cells)


def _ends_in_its_sum(cells: pa.ChunkedArray) -> bool:
    """Return whether the last cell is the sum of many positive numbers above it, which chance does not explain."""
    if not NUMBER_LIKE.fullmatch(cells[-1].as_py() or ""):
        return False
    # The first cells alone rule out most columns.
    for own in (pa.chunked_array(cells[:_LONG].chunks + cells[-1:].chunks), cells):
        numbers = plain_numbers(own, Spelling(), are_codes_text=False)
        if numbers is None or not np.isfinite(numbers[-1]) or (np.abs(numbers[:-1]) >= numbers[-1] / 2).any():
            return False
    assert numbers is not None
    return bool((numbers[:-1] > 0).sum() >= _LONG and np.isclose(np.nansum(numbers[:-1]), numbers[-1], 1e-9, 0))
