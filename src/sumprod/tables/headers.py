"""Where a table starts, below any title, and whether its first row holds names or data."""

import functools
import re
import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sumprod.data.variables import Discrete, Variable
from sumprod.errors import FileFormatError, SumprodWarning
from sumprod.tables.dates import DATE
from sumprod.tables.delimited import Delimited, Record, usual_width
from sumprod.tables.numbers import NUMBER_LIKE
from sumprod.tables.spellings import MISSING, MISSING_MEASURED, bare_name

COLUMNS_SEEN = 50
_DECORATION = re.compile(r"```\w*|:?-{3,}:?")
_YEAR = re.compile(r"(?:19|20)\d\d")
_GAPS = {*map(str.lower, MISSING), *MISSING_MEASURED}


class Start(NamedTuple):
    """The header and the first row of data, either of which a table may lack, and the number of cells in a row."""

    header: Record | None
    first: Record | None
    width: int


def find_start(
    source: Delimited, header: bool | None, variables: Sequence[Variable], missing: Collection[str]
) -> Start:
    """Return how a table starts. `header` says whether it has one; otherwise the variables or the cells tell."""
    rows = _without_decoration(source.head)
    width = usual_width([len(row.cells) for row in rows])
    _refuse_rows_in_quotes(rows, source.name)
    if header is not False and _lacks_row_names(rows, width):
        return Start(rows[0]._replace(cells=["", *rows[0].cells]), rows[1], width)
    top = _naming_row(rows, variables) if header is not False else None
    if top is None:
        top = _below_titles(rows)
        if header is None:
            header = not _holds_states(rows[top], variables) and _holds_names(rows[top], rows[top + 1 :], source.name)
        if not header:
            return Start(None, next((row for row in rows if not _is_remark(row, width)), None), width)
    body = rows[top + 1 :]
    if len(body) > 2 and _holds_units(body[0], body[1:], missing):
        message = (
            f"Line {body.pop(0).line} of {source.name} looks like a second header, such as units, and was left out. "
            "If it is a row with gaps, add their spelling to the `missing` option."
        )
        warnings.warn(message, SumprodWarning, stacklevel=4)
    return Start(rows[top], body[0] if body else None, width)


def _refuse_rows_in_quotes(rows: list[Record], name: str) -> None:
    """Raise if every row is one quoted cell, as after a spreadsheet has opened a file with the wrong separator."""
    for mark in ",;\t" if len(rows) > 2 and all(row.is_quoted and len(row.cells) == 1 for row in rows) else "":
        if len(counts := {row.cells[0].count(mark) for row in rows}) == 1 and min(counts) > 1:
            raise FileFormatError(
                f"Each row of {name} is a single cell that holds several values with {mark!r} between them. Split "
                "them into columns, or remove the quotes around the rows."
            )


def _lacks_row_names(rows: list[Record], width: int) -> bool:
    """Return whether the header has no cell for a first column of row names, as R's write.table leaves it."""
    top, *body = rows
    is_short = top.is_quoted and len(top.cells) == width - 1 > 1 and not any(map(_is_value, top.cells))
    return is_short and any(row.cells[-1] for row in body) and len({row.cells[0] for row in body}) == len(body)


def _without_decoration(rows: list[Record]) -> list[Record]:
    """Return the rows without Markdown's fence and rule, and without a lone title that an empty row sets apart."""
    rows = [row for row in rows[:3] if not all(map(_DECORATION.fullmatch, filter(None, row.cells)))] + rows[3:] or rows
    if len(rows) > 2 and rows[1].line > rows[0].line + 1 and rows[2].line == rows[1].line + 1:
        title, *rest = rows[0].cells
        if rest and not any(rest) and is_word(title) and "\n" not in title:
            return rows[1:]
    return rows


@functools.lru_cache(4096)
def _is_value(cell: str) -> bool:
    return bool(NUMBER_LIKE.fullmatch(cell) or DATE.match(cell)) or cell.lower() in ("true", "false")


def is_word(cell: str) -> bool:
    """Return whether a cell is text, rather than a number, a date, a boolean or a gap."""
    return cell.lower() not in _GAPS and not _is_value(cell)


def _is_remark(row: Record, width: int) -> bool:
    return len(row.cells) != width and (row.cells[0].startswith("#") or (len(row.cells) == 1 and " " in row.cells[0]))


def _columns(row: Record, below: list[Record]) -> list[tuple[str, list[str], bool]]:
    """Return each cell of a row, with the cells below it and whether those are values rather than words."""
    result = []
    for position, cell in enumerate(row.cells[:COLUMNS_SEEN]):
        cells = [other.cells[position] for other in below if position < len(other.cells)]
        known = {cell for cell in set(cells) if cell.lower() not in _GAPS}
        result.append((cell, cells, bool(known) and sum(map(_is_value, known)) >= 0.8 * len(known)))
    return result


def _naming_row(rows: list[Record], variables: Sequence[Variable]) -> int | None:
    """Return the position of the row that names the variables, if there is one."""
    names = {bare_name(variable.name) for variable in variables if not variable.name.isdigit()}
    for position, row in enumerate(rows[:30] if names else ()):
        cells = [bare_name(cell) for cell in row.cells if cell]
        is_whole = len(row.cells) >= len(rows[-1].cells) - 1
        if (
            is_whole
            and 2 * len(names.intersection(cells)) > min(len(cells), len(names))
            and _below_titles(rows) <= position
        ):
            return position
    return None


def _below_titles(rows: list[Record]) -> int:
    """Return the position of the first row that is not mostly empty, as titles and notes are."""
    width = usual_width([len(row.cells) for row in rows])
    filled = [sum(map(bool, row.cells)) for row in rows]
    most = max(count for count, row in zip(filled, rows, strict=True) if len(row.cells) <= width)
    for position, (count, row) in enumerate(zip(filled, rows, strict=True)):
        lacks_only_corner = count == most - 1 and not row.cells[0]
        is_title = count < most and count <= max(2, (most + 1) // 2) and not lacks_only_corner
        if not is_title and not _is_remark(row, width):
            # Rows of data follow a header that names few of its columns.
            is_data = position > 0 and len(rows[position - 1].cells) == width and any(map(_is_value, row.cells))
            return position - 1 if is_data and not _is_series(row) else position
    return 0


def _holds_states(row: Record, variables: Sequence[Variable]) -> bool:
    states = {state for v in variables if isinstance(v, Discrete) for state in v.states if isinstance(state, str)}
    return any(cell in states and not cell.isdigit() for cell in row.cells)


def _is_series(row: Record) -> bool:
    """Return whether the numbers in a row are names, such as 2019, 2020, 2021, or all of 0, 1, 2 and so on."""
    numbers = [cell for cell in row.cells if _is_value(cell)]
    if not numbers or not numbers[0].isdecimal() or len(numbers[0]) > 4:
        return False
    first = int(numbers[0])
    is_start = (1800 < first < 2200 and len(numbers) > 1) or (first == 0 and len(numbers) == sum(map(bool, row.cells)))
    return is_start and numbers == list(map(str, range(first, first + len(numbers))))


def _holds_names(row: Record, below: list[Record], name: str) -> bool:
    """Return whether a row is a header: names are words, also above numbers, and do not come again in their column."""
    columns = _columns(row, below)
    numbers = [(cell, cells) for cell, cells, _ in columns if _is_value(cell) or (cell and cell in MISSING)]
    if row.is_quoted and below and not below[0].is_quoted:
        return True
    is_lone_number = len(columns) == 1 and columns[0][2]
    if _is_series(row) and not is_lone_number and not all(cell in cells for cell, cells in numbers):
        return True
    years = [cell for cell, cells in numbers if _YEAR.fullmatch(cell) and not any(map(_YEAR.fullmatch, cells))]
    if len(below) > 1 and len(set(years)) == len(numbers) > 1:  # such as 2000, 2005, 2010 above other numbers
        return True
    for_names = sum(are_values and is_word(cell) for cell, _, are_values in columns)
    repeats = sum(bool(cell) and not are_values and cell in cells for cell, cells, are_values in columns)
    if for_names >= len(numbers) + repeats:
        return True
    if not for_names and (numbers or 2 * repeats > len(columns)):
        return False
    raise FileFormatError(
        f"The row that starts with {row.cells[0]!r} could be a header or data. Set the `header` option. "
        f"({name}, line {row.line})"
    )


def _holds_units(row: Record, below: list[Record], missing: Collection[str]) -> bool:
    """Return whether a row has no value at all, and words above several columns of values. A dash is no unit alone."""
    if any(_is_value(cell.lstrip("<>≤≥= ")) or cell in missing for cell in row.cells[:COLUMNS_SEEN] if cell):
        return False
    columns = _columns(row, below)
    if any(cell and cell in cells for cell, cells, _ in columns):
        return False
    units = [cell for cell, _, are_values in columns if are_values and (is_word(cell) or cell == "-")]
    return len(units) > 1 and any(map(is_word, units))
