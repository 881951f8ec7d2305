"""Simple paths in a grid, by frontier search (Knuth 2009, SIMPATH).

Cells are visited in reading order. The *frontier* holds the edges from visited cells to the others: one downward edge
for each column, and last the edge into the next cell from its left. Each is unused (0), leads back to an end of the
path (1), or shares a label from 2 up with the other edge of its piece of path.
"""

import math
from collections.abc import Iterator
from itertools import compress, product
from typing import Any, Literal

from sumprod.data.variables import Binary
from sumprod.errors import InputError, LimitError, require_counts
from sumprod.limits import MAX_DIAGRAM_TERMS
from sumprod.logic.constraint import Constraint
from sumprod.logic.diagrams import Diagram

Cell = tuple[int, int]
Frontier = tuple[int, ...]

_END, _NEW = 1, 1 << 30
_FINISHED: Frontier = ()


def grid_paths(
    height: int, width: int, ends: tuple[Cell, Cell] | Literal["any"] | None = None, *, max_crossings: int | None = None
) -> Constraint:
    """Return the constraint that the chosen edges between neighbouring cells form one path that repeats no cell.

    The variables are the edges, such as "0,0-0,1", in reading order of their first cell, the rightward one before the
    downward one. `ends` is two cells as (row, column), by default the top left and bottom right. With "any", a further
    variable for each cell, such as "0,0", says that it is one of the two ends.

    The circuit grows about threefold with the shorter side. `max_crossings` keeps only the paths of which at most so
    many edges lead from the first m cells in reading order to the rest, for every m. Its size is then polynomial.

    >>> grid_paths(4, 4).count_models(), grid_paths(4, 4, max_crossings=1).count_models()
    (184, 20)
    """
    require_counts(height=height, width=width, max_crossings=1 if max_crossings is None else max_crossings)
    is_turned = width > height and max_crossings is None  # the search is exponential in the width alone
    rows, columns = (width, height) if is_turned else (height, width)
    most = min(max_crossings or columns + 1, columns + 1)
    _require_room(rows, columns, most)
    cells = [(row, column) for row in range(height) for column in range(width)]
    fixed, places = _ends(ends, cells), dict[tuple[Cell, ...], int]()
    for row, column in cells:
        for neighbour in (row, column + 1), (row + 1, column):
            if neighbour[0] < height and neighbour[1] < width:
                places[(row, column), neighbour] = len(places)
    places |= {(cell,): place for place, cell in enumerate(cells if fixed is None else (), len(places))}
    levels, choices = list[list[int]](), list[list[Any]]()
    for row, column in sorted(cells, key=lambda cell: cell[::-1]) if is_turned else cells:
        cell, onward = (row, column), [(row, column + 1), (row + 1, column)][:: -1 if is_turned else 1]
        own = [places.get(key) for key in ((cell, onward[0]), (cell, onward[1]), (cell,))]
        ranges = [(0, 1) if place is not None else (0,) for place in own[:2]]
        flags = product(*ranges, (0, 1) if fixed is None else [int(cell in fixed)])  # right, down, and is an end
        levels.append([place for place in own if place is not None])
        choices.append([(tuple(compress(these, [place is not None for place in own])), *these) for these in flags])

    def moves(level: int, frontier: Frontier) -> Iterator[tuple[tuple[int, ...], Frontier]]:
        for values, right, down, is_end in choices[level]:
            after = _advanced(frontier, level % columns, right, down, is_end)
            if after is not None and len(after) - after.count(0) <= most and (level + 1 < len(cells) or not after):
                yield values, after

    diagram = Diagram(Binary("-".join(f"{row},{column}" for row, column in key)) for key in places)
    return Constraint(diagram, diagram.unrolled(levels, (0,) * (columns + 1), moves))


def _require_room(rows: int, columns: int, most: int) -> None:
    """Raise at once if the search is sure to be too large. 2n - 1 edges can be joined up in Catalan(n) ways."""
    frontiers = sum(
        math.comb(columns + 1, 2 * n - 1) * math.comb(2 * n, n) // (n + 1) for n in range(1, min(most + 1, 60) // 2 + 1)
    )
    if max((rows - 2) * columns * frontiers // 2, rows * columns * columns) > MAX_DIAGRAM_TERMS:
        raise LimitError(
            f"These paths would take more than {MAX_DIAGRAM_TERMS:,} terms, which is the limit. A small max_crossings, "
            "such as 3, keeps the less winding ones."
        )


def _advanced(frontier: Frontier, column: int, right: int, down: int, is_end: int) -> Frontier | None:
    """Return the frontier after one more cell, or None if no path has those edges."""
    if frontier == _FINISHED:
        return None if right or down or is_end else _FINISHED
    up, left = frontier[column], frontier[-1]
    degree = (up > 0) + (left > 0) + right + down + is_end  # an end counts as an edge that arrives
    if degree != 2 or (is_end and frontier.count(_END) == 2):
        return None if degree else frontier
    arriving = sorted(label for label in (up, left, is_end * _END) if label)
    edges, label = list(frontier), arriving[0] if arriving else _NEW
    edges[column], edges[-1] = label * down, label * right
    if len(arriving) == 2:
        if arriving[1] == label:  # the two halves of the path meet, or a piece closes into a loop
            return _FINISHED if label == _END and not any(edges) else None
        edges[edges.index(arriving[1])] = label
    numbers = {0: 0, _END: _END}
    return tuple([numbers.setdefault(label, len(numbers)) for label in edges])


def _ends(ends: Any, cells: list[Cell]) -> set[Cell] | None:
    if isinstance(ends, str) and ends == "any":
        return None
    try:
        own = [cells[0], cells[-1]] if ends is None else [cells[cells.index(tuple(cell))] for cell in ends]
    except (TypeError, ValueError):
        own = []
    if len(own) != 2 or own[0] == own[1]:
        raise InputError(f"ends must be 'any' or two different cells from {cells[0]} to {cells[-1]}, not {ends!r}.")
    return set(own)
