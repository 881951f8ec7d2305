"""Where a table starts, below any titles, and which rows hold its names.

A row that could be either names or data is refused, with the option that settles it.
"""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from sumprod.data.parsing.spelling import GAPS, bare_name
from sumprod.data.variables import Discrete, Variable
from sumprod.errors import FileFormatError, warn
from sumprod.tables.layout.records import COLUMNS_SEEN, Record, Source, is_gap, is_value, is_word, usual_width
from sumprod.tables.options import Options
from sumprod.wording import counted

_MOST_TITLES = 30  # rows; chosen by hand, as is the share below
_VALUE_SHARE = 0.8  # of a column's different cells, for it to count as a column of values
_RULE = re.compile(r"```\w*|:?-[-+]{2,}:?")  # of Markdown and database shells
_YEAR = re.compile(r"(?:18|19|20|21)\d\d")
_MOST_YEARS_APART = 10  # as censuses are


class Start(NamedTuple):
    """How a table starts."""

    names: list[str] | None  # None without a header
    offset: int  # of the first row of data
    width: int  # the number of cells in a row


class _Column(NamedTuple):
    """A cell of the row that is being judged, and the cells below it."""

    top: str
    below: list[str]
    holds_values: bool  # below, rather than words

    @property
    def recurs(self) -> bool:
        return bool(self.top) and self.top in self.below

    @property
    def holds_states(self) -> bool:
        """Whether every row below has one of a few words."""
        return not self.holds_values and all(self.below) and 3 * len(set(self.below)) <= len(self.below)


def find_start(source: Source, options: Options) -> Start:
    """Return how a table starts, by the options, by the variables' names and states, or else by its cells."""
    rows = _without_decoration(source.head)
    width = usual_width(len(row.cells) for row in rows)
    _refuse_rows_in_quotes(rows, source.name)
    if options.header is not False and _lacks_cell_for_row_names(rows, width):
        return Start(["", *rows[0].cells], rows[0].stop, width)
    top = 0 if options.skip is not None or options.header_rows else _below_titles(rows, width)
    has_header = options.header
    if has_header is not False and (naming := _naming_row(rows, top, options.variables)) is not None:
        top = naming
    elif has_header is None:
        has_header = not _holds_states(rows[top], options.variables) and _holds_names(rows[top:], source)
        if has_header:
            _check_titles(rows, top, source)
    if has_header is False:
        first = next((row for row in rows if not _is_remark(row, width)), rows[0])
        if len(first.cells) < width:  # it is more likely a title, or a header that lacks a name
            raise FileFormatError(
                f"The first row has {counted(len(first.cells), 'cell')} where the others have {width}. Mend it, or "
                f"set the `skip` or the `separator` option. ({source.place(first.line)})"
            )
        return Start(None, first.start, width)

    count = options.header_rows or 1 + _has_second_header(rows[top:], options.missing, source)
    header, body = rows[top : top + count], rows[top + count :]
    names = functools.reduce(_with_lower_names, [row.cells for row in header])
    if top and _labels_groups(rows[top - 1], rows[top]):
        names = _with_upper_names(names, rows[top - 1].cells)
    above_body = [row for row in source.head if not body or row.start < body[0].start]
    named = max((position + 1 for position, name in enumerate(names) if name), default=1)
    width = usual_width(len(row.cells) for row in body) if body else len(names)
    return Start(names, above_body[-1].stop, max(named, width))


# Titles


def _without_decoration(rows: list[Record]) -> list[Record]:
    """Return the rows without fences and rules, and without a lone title that an empty row sets apart."""
    firsts = [row for row in rows[:3] if not all(map(_RULE.fullmatch, filter(None, row.cells)))]
    rows = firsts + rows[3:] or rows
    if len(rows) > 2 and _is_set_apart(rows, 1) and not _is_set_apart(rows, 2):
        title, *rest = rows[0].cells
        if rest and not any(rest) and is_word(title):
            return rows[1:]
    return rows


def _is_set_apart(rows: list[Record], position: int) -> bool:
    """Return whether an empty row is above a row."""
    return rows[position].start > rows[position - 1].stop


def _is_remark(row: Record, width: int) -> bool:
    is_lone_phrase = len(row.cells) == 1 and " " in row.cells[0]
    return len(row.cells) != width and (row.cells[0].startswith("#") or is_lone_phrase)


def _below_titles(rows: list[Record], width: int) -> int:
    """Return the position of the first row that is part of the table."""
    most = max(row.filled for row in rows if len(row.cells) <= width)

    def is_title(row: Record) -> bool:
        is_mostly_empty = _named_cells(row) < most and row.filled <= max(2, (most + 1) // 2)
        return is_mostly_empty or _is_remark(row, width)

    position = next((position for position, row in enumerate(rows) if not is_title(row)), 0)
    if any(map(is_value, rows[position].cells)) and not _is_series(rows[position]):
        # No header has come, so the rows above are a header that names few of its columns, or data with many gaps.
        while position > 0 and len(rows[position - 1].cells) == width:
            position -= 1
            if position > 0 and _is_set_apart(rows, position):
                break
    return _below_wide_titles(rows, position)


def _below_wide_titles(rows: list[Record], top: int) -> int:
    """Return the position of a header below titles that fill several cells, or else `top`.

    Such a header has a word above every column of values. The titles are shorter than it, or set apart from it.
    """
    if not any(is_value(cell) for row in rows[-5:] for cell in row.cells[:COLUMNS_SEEN]):
        return top
    for position in range(top + 1, min(top + _MOST_TITLES, len(rows) - 1)):
        row, titles = rows[position], rows[top:position]
        if any(map(is_value, row.cells[:COLUMNS_SEEN])):
            continue
        places = [place for place, column in enumerate(_columns(rows[position:])) if column.holds_values]
        names = [row.cells[place] for place in places if place or row.cells[0]]
        if not names or not all(map(is_word, names)) or len(set(names)) < len(names):
            continue
        has_data_above = any(_holds_values_at(title, places) for title in titles)
        are_shorter = all(_named_cells(title) < _named_cells(row) for title in titles)
        if not has_data_above and (are_shorter or _is_set_apart(rows, position)):
            return position
    return top


def _check_titles(rows: list[Record], top: int, source: Source) -> None:
    """Raise if the title just above a header could be the header, and warn of titles that fill whole rows."""
    titles = [row for row in rows[:top] if len(row.cells) == len(rows[top].cells) and row.filled > 1]
    if not titles:
        return
    place = source.place(titles[-1].line)
    if titles[-1].stop == rows[top].start and not any(column.holds_values for column in _columns(rows[top:])):
        problem = f"The row that starts with {titles[-1].cells[0]!r} could be a title or the header."
        raise FileFormatError(f"{problem} Set the `skip` option to the number of lines above the header. ({place})")
    if any(title.filled >= rows[top].filled for title in titles):
        warn(
            f"The rows above {source.place(rows[top].line)} were left out as titles. The `skip` option overrides that."
        )


def _named_cells(row: Record) -> int:
    """Return the number of filled cells, and the first in any case: a column of row names often has no name."""
    return row.filled + (not row.cells[0])


def _holds_values_at(row: Record, places: list[int]) -> bool:
    return len(row.cells) > places[-1] and all(is_value(row.cells[place]) for place in places)


# Names or data


def _columns(rows: list[Record]) -> list[_Column]:
    """Return the columns of the first row."""
    columns = []
    for position, top in enumerate(rows[0].cells[:COLUMNS_SEEN]):
        below = [row.cells[position] for row in rows[1:] if position < len(row.cells)]
        known = [cell for cell in set(below) if not is_gap(cell)]
        holds_values = bool(known) and sum(map(is_value, known)) >= _VALUE_SHARE * len(known)
        columns.append(_Column(top, below, holds_values))
    return columns


def _naming_row(rows: list[Record], top: int, variables: Sequence[Variable]) -> int | None:
    """Return the position of the row that names the variables, if there is one from `top` on."""
    names = {bare_name(variable.name) for variable in variables if not variable.name.isdigit()}
    for position in range(top, min(_MOST_TITLES, len(rows)) if names else 0):
        cells = [bare_name(cell) for cell in rows[position].cells if cell]
        is_whole = len(rows[position].cells) >= len(rows[-1].cells) - 1
        if is_whole and 2 * len(names.intersection(cells)) > min(len(cells), len(names)):
            return position
    return None


def _holds_states(row: Record, variables: Sequence[Variable]) -> bool:
    states = {state for variable in variables if isinstance(variable, Discrete) for state in variable.states}
    return any(cell in states and not cell.isdigit() for cell in row.cells)


def _is_series(row: Record) -> bool:
    """Return whether the numbers in a row run as names do: 2000, 2005, 2010, or all of 0, 1, 2 and so on."""
    texts = [cell for cell in row.cells if is_value(cell)]
    if len(texts) < 2 or not all(map(_YEAR.fullmatch, texts)):
        return texts == list(map(str, range(row.filled)))
    steps = [later - earlier for earlier, later in pairwise(map(int, texts))]
    return min(steps) * max(steps) > 0 and (len(steps) > 2 or max(map(abs, steps)) <= _MOST_YEARS_APART)


def _holds_names(rows: list[Record], source: Source) -> bool:
    """Return whether the first row is a header: names are words, also above values, and do not recur below."""
    row = rows[0]
    if row.is_marked_as_text and len(rows) > 1 and not rows[1].is_marked_as_text:
        return True
    columns = _columns(rows)
    topped_by_values = [column for column in columns if is_value(column.top) or (column.top and column.top in GAPS)]
    for_names = sum(column.holds_values and is_word(column.top) for column in columns)
    if _is_series(row):
        has_pandas_index = not row.cells[0] and columns[0].below == list(map(str, range(len(rows) - 1)))
        if for_names or has_pandas_index or (len(rows) > 2 and _are_unlike_cells_below(topped_by_values)):
            return True
        # Small numbers such as 0, 1 recur in their columns if they are data. A longer series is no chance.
        if len(topped_by_values) < 2 or (len(columns) < 4 and all(column.recurs for column in topped_by_values)):
            return False
    else:
        recurring = sum(column.recurs and not column.holds_values for column in columns)
        names_no_values = not for_names and any(column.holds_values and not column.top for column in columns[1:])
        if for_names >= len(topped_by_values) + recurring and not names_no_values:
            return True
        could_be_years = len(topped_by_values) > 1 and all(_YEAR.fullmatch(column.top) for column in topped_by_values)
        is_unsure = for_names or (could_be_years and _are_unlike_cells_below(topped_by_values))
        if not is_unsure and (topped_by_values or 2 * recurring > len(columns)):
            return False
    problem = f"The row that starts with {row.cells[0]!r} could be a header or data."
    raise FileFormatError(f"{problem} Set the `header` option. ({source.place(row.line)})")


def _are_unlike_cells_below(columns: list[_Column]) -> bool:
    """Return whether years are above cells that are mostly no years, or else 0, 1, 2 above no whole number."""
    below = [cell for column in columns for cell in column.below]
    if all(_YEAR.fullmatch(column.top) for column in columns):
        return 2 * sum(bool(_YEAR.fullmatch(cell)) for cell in below) <= sum(map(bool, below))
    could_be_chance = len(columns) < 3 and any(column.holds_values for column in columns)
    return not could_be_chance and not any(cell.lstrip("-").isdecimal() for cell in below)


def _lacks_cell_for_row_names(rows: list[Record], width: int) -> bool:
    """Return whether the header has no cell for a first column of row names, as R's write.table leaves it."""
    top, *body = rows
    if not top.is_marked_as_text or not len(top.cells) == width - 1 > 1 or any(map(is_value, top.cells)):
        return False
    return any(row.cells[-1] for row in body) and len({row.cells[0] for row in body}) == len(body)


def _refuse_rows_in_quotes(rows: list[Record], name: str) -> None:
    """Raise if every row is one quoted cell, as after a spreadsheet has opened a file with the wrong separator."""
    if len(rows) < 3 or not all(row.is_marked_as_text and len(row.cells) == 1 for row in rows):
        return
    for mark in ",;\t":
        counts = {row.cells[0].count(mark) for row in rows}
        if len(counts) == 1 and min(counts) > 1:
            raise FileFormatError(
                f"Each row of {name} is a single cell that holds several values with {mark!r} between them. Split "
                "them into columns, or remove the quotes around the rows."
            )


# Headers of two rows


def _has_second_header(rows: list[Record], missing: Sequence[str], source: Source) -> bool:
    """Return whether the row below a header is part of it, as units or a survey's labels are.

    Such a row has no value, nothing that recurs below, and words where its columns have values. It is surely no data
    if it lacks the key that all rows start with, or if the names above it span several columns.
    """
    if len(rows) < 4:
        return False
    row = rows[1]
    if any(is_value(cell.lstrip("<>≤≥= ")) or cell in missing for cell in row.cells[:COLUMNS_SEEN] if cell):
        return False
    columns = _columns(rows[1:])
    if any(column.recurs for column in columns):
        return False
    above_values = [column.top for column in columns if is_word(column.top) and column.holds_values]
    words = above_values + [column.top for column in columns if is_word(column.top) and column.holds_states]
    key = columns[0]
    lacks_key = is_gap(key.top) and not any(map(is_gap, key.below))
    if len(words) < 2 and not (lacks_key and above_values):
        return False
    has_spans = len(set(rows[0].cells[1:]) - {""}) < len(rows[0].cells) - 1
    if not (lacks_key or (len(set(above_values)) > 1 and (key.holds_values or has_spans))):
        if not above_values:
            return False  # a rare state in each of two columns
        raise FileFormatError(
            f"The row that holds {words[0]!r} could be a second header or data. Set the `header_rows` option to "
            f"2 or 1, or add a spelling of a gap to the `missing` option. ({source.place(row.line)})"
        )
    warn(f"The row that holds {words[0]!r} was read as a second header. ({source.place(row.line)})")
    return True


def _labels_groups(above: Record, header: Record) -> bool:
    """Return whether the row just above a header labels groups of its columns, and is no title."""
    has_labels = any(above.cells[1:]) and not any(map(is_value, above.cells))
    return has_labels and above.stop == header.start and len(above.cells) == len(header.cells)


def _with_lower_names(upper: list[str], lower: list[str]) -> list[str]:
    """Return the names in a row, with those of the row below where one name spans several columns.

    >>> _with_lower_names(["id", "pressure", "", "weight"], ["", "high", "low", "kg"])
    ['id', 'pressure high', 'pressure low', 'weight']
    """
    lower = lower[: len(upper)] + [""] * (len(upper) - len(lower))
    groups = _spread(upper, lower)
    sizes = Counter(groups)
    return [
        _joined(group, name) if sizes[group] > 1 or not group else group
        for group, name in zip(groups, lower, strict=True)
    ]


def _with_upper_names(names: list[str], upper: list[str]) -> list[str]:
    """Return the names in a row, with the label above each that is empty or repeats."""
    uses = Counter(names)
    pairs = zip(_spread(upper, names), names, strict=True)
    return [_joined(group, name) if uses[name] > 1 or not name else name for group, name in pairs]


def _spread(upper: list[str], lower: list[str]) -> list[str]:
    """Return the label above each column. An empty cell above a name continues the label to its left."""
    labels = list(upper)
    for position in range(1, len(labels)):
        if not labels[position] and lower[position]:
            labels[position] = labels[position - 1]
    return labels


def _joined(group: str, name: str) -> str:
    return name if name == group else f"{group} {name}".strip()
