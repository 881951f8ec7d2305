"""Where a table ends, above any notes and totals.

A last row is left out as totals only if its numbers prove it, and its label does not speak against it. One that is
merely labelled so, or that has another name, is refused.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Floats
from sumprod.data.arrow import Cells, as_texts
from sumprod.data.parsing.numbers import NUMBER_LIKE, plain_numbers, spelled_numbers
from sumprod.data.parsing.spelling import Spelling
from sumprod.data.variables import Discrete, Variable
from sumprod.errors import CellError, FileFormatError, warn
from sumprod.tables.layout.records import COLUMNS_SEEN, Record, Source, is_phrase, is_value, is_word

SumsAbove = Callable[[tuple[int, ...]], Floats]  # the sums of some columns over the earlier blocks of a long file

_END_MARK = re.compile(r"```|\x1a|\(\d+ rows?(?: affected)?\)")  # of Markdown, DOS and database shells
_REMARK = re.compile(r"(?i)[#*†] |(?:sources?|notes?):")
_SUMMARIES = ("total", "totals", "grand total", "totale", "sum", "summe", "gesamt", "mean", "average", "median")
_LEAST_TERMS = 12  # of a sum without a label, for chance not to explain it; chosen by hand


def find_stop(source: Source, start: int, width: int, footer: int | None) -> int:
    """Return the offset after the last row of the table, which is above so many `footer` rows or else above notes."""
    if footer is not None:
        return _above_rows(source, start, footer)
    if width == 1:  # any row could be data, and an empty one is a gap, unless it is a bare line at the end
        bare = list(takewhile(lambda row: not row.cells, _rows_upwards(source, start)))
        return bare[-1].start if bare else source.end
    notes = _notes(source, start, width)
    if texts := [note.cells[0] for note in notes if note.filled and not _END_MARK.fullmatch(note.cells[0])]:
        message = f"The note below the table in {source.name} was left out: {texts[-1][:60]!r}."
        warn(f"{message} To keep it, set the `footer` option to 0.")
    return notes[-1].start if any(note.filled for note in notes) else source.end


def _rows_upwards(source: Source, start: int) -> Iterator[Record]:
    return (row for row in source.backwards() if row.start >= start)


def _above_rows(source: Source, start: int, count: int) -> int:
    """Return the offset after the last filled row that has so many others below it."""
    if not count:
        return source.end
    filled = [row for row in _rows_upwards(source, start) if row.filled]
    if len(filled) <= count:
        raise FileFormatError(f"The `footer` option of {count} is more than the last rows of {source.name} allow.")
    return filled[count].stop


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
    source: Source,
    columns: list[Cells],
    stop: int,
    variables: Sequence[Variable],
    spelling: Spelling,
    sums_above: SumsAbove | None = None,
) -> Record | None:
    """Return the last filled row of some columns, which end at `stop`, if it holds their sums."""
    count = len(columns[0])  # of rows down to that one
    row = None
    for row in (row for row in source.backwards() if row.stop <= stop):
        if row.filled:
            break
        count -= len(row.cells) == len(columns)
    if row is None or not row.filled or count < 3 or len(columns) < 2:
        return None
    columns = [column[:count] for column in columns]
    words = [cell for cell in row.cells[: len(columns)] if is_word(cell)]
    is_labelled = bool(words) and _is_label_of_totals(words[0], columns[row.cells.index(words[0])], variables)
    could_be_sums = len(words) < 2 and not is_value(row.cells[0])
    holds_sum = could_be_sums and _holds_sum(row, columns, is_labelled, spelling, sums_above)
    if holds_sum and (is_labelled or not words):
        message = f"The last row of {source.name} holds the sums of the rows above it, and was left out."
        warn(f"{message} To keep it, set the `footer` option to 0.")
        return row
    if holds_sum or (is_labelled and words[0] == next(filter(None, row.cells))):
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


def _holds_sum(
    row: Record, columns: list[Cells], is_labelled: bool, spelling: Spelling, sums_above: SumsAbove | None
) -> bool:
    """Return whether a cell of the last row is the sum of several numbers above it."""
    least_terms = 2 if is_labelled else _LEAST_TERMS
    lacking = {}  # for each column that may end in its sum, what the rows of this block fall short of that
    totals = []
    for place, cell in enumerate(row.cells[:COLUMNS_SEEN]):
        if not NUMBER_LIKE.fullmatch(cell):
            continue
        (total,) = numbers_in(columns[place][-1:], spelling)
        for stop in (min(_LEAST_TERMS, len(columns[place]) - 1), -1):  # the first cells alone rule out most columns
            terms = numbers_in(columns[place][:stop], spelling)
            if not total > 0 or (not is_labelled and (np.abs(terms) >= total / 2).any()):
                break
        else:
            if sums_above is not None or (terms > 0).sum() >= least_terms:
                lacking[place] = total - np.nansum(terms)
                totals.append(total)
    above = sums_above(tuple(lacking)) if sums_above and lacking else 0.0
    return bool(np.isclose(list(lacking.values()), above, rtol=0, atol=1e-9 * np.array(totals)).any())


def numbers_in(cells: Cells, spelling: Spelling) -> np.ndarray:
    """Return the number in each cell, or NaN."""
    texts = pc.utf8_trim_whitespace(as_texts(cells))
    numbers = plain_numbers(pa.chunked_array([texts]), spelling)
    try:
        return spelled_numbers("", texts, spelling) if numbers is None else numbers.astype(float)
    except CellError:
        return np.full(len(texts), np.nan)
