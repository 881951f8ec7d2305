"""Where a table ends, above any notes and totals.

A last row is left out as totals only if its numbers prove it. One that is merely labelled so is refused.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from sumprod.data.arrow import Cells, as_texts
from sumprod.data.parsing.numbers import NUMBER_LIKE, spelled_numbers
from sumprod.data.parsing.spelling import Spelling
from sumprod.data.variables import Discrete, Variable
from sumprod.errors import CellError, FileFormatError, warn
from sumprod.tables.layout.records import COLUMNS_SEEN, Record, Source, is_phrase, is_value, is_word

_END_MARK = re.compile(r"```|\x1a|\(\d+ rows?(?: affected)?\)")  # of Markdown, DOS and database shells
_REMARK = re.compile(r"(?i)[#*†] |(?:sources?|notes?):")
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median")
_LEAST_TERMS = 12  # of a sum without a label, for chance not to explain it; chosen by hand


def find_stop(source: Source, start: int, width: int, footer: int | None) -> int:
    """Return the offset after the last row of the table, which is above so many `footer` rows or else above notes."""
    if footer is not None:
        return _above_rows(source, start, footer)
    if width == 1:  # any row could be data, and an empty one is a gap
        return source.end
    notes = _notes(source, start, width)
    if texts := [note.cells[0] for note in notes if note.filled and not _END_MARK.fullmatch(note.cells[0])]:
        message = f"The note below the table in {source.name} was left out: {texts[-1][:60]!r}."
        warn(f"{message} To keep it, set the `footer` option to 0.")
    return notes[-1].start if notes else source.end


def _rows_upwards(source: Source, start: int) -> Iterator[Record]:
    return (row for row in source.backwards() if row.start >= start)


def _above_rows(source: Source, start: int, count: int) -> int:
    """Return the offset after the last filled row that has so many others below it."""
    filled = [row for row in _rows_upwards(source, start) if row.filled]
    if len(filled) > count:
        return filled[count].stop
    if count:
        raise FileFormatError(f"The `footer` option of {count} is more than the last rows of {source.name} allow.")
    return source.end


def _notes(source: Source, start: int, width: int) -> list[Record]:
    """Return, upwards, the last rows that are empty, marked as remarks, or lone phrases below an empty row."""
    notes: list[Record] = []
    undecided: list[Record] = []  # a mere phrase counts only once an empty row is found above it
    for row in _rows_upwards(source, start):
        is_alone = not any(row.cells[1:])
        is_remark = row.filled and (is_alone or len(row.cells) != width) and _REMARK.match(row.cells[0])
        is_marked = is_remark or (row.filled and is_alone and _END_MARK.fullmatch(row.cells[0]))
        if not row.filled or (is_marked and not undecided):
            notes += [*undecided, row]
            undecided = []
        elif is_marked or (is_alone and is_phrase(row.cells[0])):
            undecided.append(row)
        else:
            break
    return notes


def row_of_totals(
    source: Source, columns: list[Cells], stop: int, variables: Sequence[Variable], spelling: Spelling
) -> Record | None:
    """Return the last row of some columns, which ends at `stop`, if it holds their sums."""
    row = next((row for row in source.backwards() if row.stop <= stop and row.filled), None)
    if row is None or len(columns[0]) < 3 or len(columns) < 2:
        return None
    words = [cell for cell in row.cells if is_word(cell)]
    is_labelled = bool(words) and _is_label_of_totals(words[0], columns[row.cells.index(words[0])], variables)
    if len(words) < 2 and not is_value(row.cells[0]):
        places = [place for place, cell in enumerate(row.cells[:COLUMNS_SEEN]) if NUMBER_LIKE.fullmatch(cell)]
        least_terms = 2 if is_labelled else _LEAST_TERMS
        if any(_ends_in_its_sum(columns[place], least_terms, spelling) for place in places):
            message = f"The last row of {source.name} holds the sums of the rows above it, and was left out."
            warn(f"{message} To keep it, set the `footer` option to 0.")
            return row
    if is_labelled and words[0] == next(filter(None, row.cells)):
        raise FileFormatError(
            f"The last row of {source.name} starts with {words[0]!r}, and could be a summary or data. Set the `footer` "
            "option to the number of last rows to leave out, or to 0."
        )
    return None


def _is_label_of_totals(word: str, column: Cells, variables: Sequence[Variable]) -> bool:
    """Return whether a word is such as Total, and neither a state of a variable nor in an earlier row."""
    if word.strip(" :").casefold() not in _SUMMARIES:
        return False
    if any(word in variable.states for variable in variables if isinstance(variable, Discrete)):
        return False
    return pc.index(pc.utf8_trim_whitespace(as_texts(column[:-1])), word).as_py() < 0


def _ends_in_its_sum(column: Cells, least_terms: int, spelling: Spelling) -> bool:
    """Return whether the last cell is the sum of several positive numbers above it."""
    if len(column) <= least_terms:
        return False
    try:
        (total,) = spelled_numbers("", pc.utf8_trim_whitespace(as_texts(column[-1:])), spelling)
        for stop in (min(_LEAST_TERMS, len(column) - 1), -1):  # the first cells alone rule out most columns
            terms = spelled_numbers("", pc.utf8_trim_whitespace(as_texts(column[:stop])), spelling)
            if not total > 0 or (least_terms > 2 and (np.abs(terms) >= total / 2).any()):
                return False
    except CellError:
        return False
    return bool((terms > 0).sum() >= least_terms and np.isclose(np.nansum(terms), total, rtol=1e-9, atol=0))
