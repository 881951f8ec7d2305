"""Simple paths in a grid, by frontier search (Knuth 2009, SIMPATH).

Cells are visited in reading order. The *frontier* holds the edges from visited cells to the others: one downward edge
for each column, and last the edge into the next cell from its left. Each is unused (0), leads back to an end of the
path (1), or shares a label from 2 up with the other edge of its piece of path.
"""

import math
from collections.abc import Iterator
from itertools import compress, product
from typing import Any, Literal, NamedTuple

from sumprod.data.variables import Binary
from sumprod.errors import InputError, LimitError, require_counts
from sumprod.limits import MAX_DIAGRAM_TERMS
from sumprod.logic.compilation.ddnnf import DDNNF
from sumprod.logic.compilation.diagrams import Diagram
from sumprod.logic.formulas import Constraint

Cell = tuple[int, int]
Frontier = tuple[int, ...]

_END = 1  # the label of an edge that leads back to an end
_NEW = 1 << 30  # of a piece of path that starts at this cell, until the labels are renumbered
_FINISHED: Frontier = ()


class _Choice(NamedTuple):
    """What a cell decides, each as 0 or 1."""

    right: int
    down: int
    is_end: int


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
    most_crossings = min(max_crossings or columns + 1, columns + 1)
    _require_room(rows, columns, most_crossings)
    cells = [(row, column) for row in range(height) for column in range(width)]
    fixed_ends = _ends(ends, cells)

    # A variable is an edge, as a pair of cells, or the mark of an end, as one cell.
    keys: list[tuple[Cell, ...]] = [
        (cell, (row, column))
        for cell in cells
        for row, column in _right_and_below(cell)
        if row < height and column < width
    ]
    if fixed_ends is None:
        keys += [(cell,) for cell in cells]
    positions = {key: position for position, key in enumerate(keys)}

    levels = []  # by cell: the positions of the variables that it decides,
    options = []  # and each choice that it has, with the values that this gives them
    for cell in sorted(cells, key=lambda cell: cell[::-1]) if is_turned else cells:
        right, down = _right_and_below(cell)[::-1] if is_turned else _right_and_below(cell)
        decided = [positions.get((cell, right)), positions.get((cell, down)), positions.get((cell,))]
        ranges = [[0] if position is None else [0, 1] for position in decided]
        if fixed_ends is not None:
            ranges[-1] = [int(cell in fixed_ends)]
        exists = [position is not None for position in decided]
        levels.append([position for position in decided if position is not None])
        options.append([(tuple(compress(flags, exists)), _Choice(*flags)) for flags in product(*ranges)])

    def moves(level: int, frontier: Frontier) -> Iterator[tuple[tuple[int, ...], Frontier]]:
        is_last = level == len(cells) - 1
        for values, choice in options[level]:
            after = _advanced(frontier, level % columns, choice)
            if after is None or (is_last and after != _FINISHED):
                continue
            crossings = len(after) - after.count(0)
            if crossings <= most_crossings:
                yield values, after

    diagram = Diagram(Binary("-".join(f"{row},{column}" for row, column in key)) for key in keys)
    empty_frontier = (0,) * (columns + 1)
    return Constraint(DDNNF(diagram, diagram.unrolled(levels, empty_frontier, moves)))


def _right_and_below(cell: Cell) -> tuple[Cell, Cell]:
    row, column = cell
    return (row, column + 1), (row + 1, column)


def _require_room(rows: int, columns: int, most_crossings: int) -> None:
    """Raise at once if the search is sure to be too large. 2n - 1 edges can be joined up in Catalan(n) ways."""
    frontiers = 0
    for n in range(1, min(most_crossings + 1, 60) // 2 + 1):  # 60 is past the limit too
        catalan = math.comb(2 * n, n) // (n + 1)
        frontiers += math.comb(columns + 1, 2 * n - 1) * catalan
    least_terms = max((rows - 2) * columns * frontiers // 2, rows * columns * columns)
    if least_terms > MAX_DIAGRAM_TERMS:
        raise LimitError(
            f"These paths would take more than {MAX_DIAGRAM_TERMS:,} terms, which is the limit. A small max_crossings, "
            "such as 3, keeps the less winding ones."
        )


def _advanced(frontier: Frontier, column: int, choice: _Choice) -> Frontier | None:
    """Return the frontier after one more cell, or None if no path has those edges."""
    if frontier == _FINISHED:
        return None if any(choice) else _FINISHED
    right, down, is_end = choice
    up = frontier[column]
    left = frontier[-1]
    degree = (up > 0) + (left > 0) + right + down + is_end  # an end counts as an edge that arrives
    if degree == 0:
        return frontier
    if degree != 2 or (is_end and frontier.count(_END) == 2):
        return None
    arriving = sorted(label for label in (up, left, is_end * _END) if label)
    label = arriving[0] if arriving else _NEW
    edges = list(frontier)
    edges[column] = label if down else 0
    edges[-1] = label if right else 0
    if len(arriving) == 2:
        if arriving[1] == label:  # the two halves of the path meet, or a piece closes into a loop
            return _FINISHED if label == _END and not any(edges) else None
        edges[edges.index(arriving[1])] = label  # two pieces become one
    renumbered = {0: 0, _END: _END}
    return tuple([renumbered.setdefault(label, len(renumbered)) for label in edges])


def _ends(ends: Any, cells: list[Cell]) -> set[Cell] | None:
    """Return the two cells where the path must end, or None if it may end anywhere."""
    if isinstance(ends, str) and ends == "any":
        return None
    try:
        chosen = [cells[0], cells[-1]] if ends is None else [cells[cells.index(tuple(cell))] for cell in ends]
    except (TypeError, ValueError):
        chosen = []
    if len(chosen) != 2 or chosen[0] == chosen[1]:
        raise InputError(f"ends must be 'any' or two different cells from {cells[0]} to {cells[-1]}, not {ends!r}.")
    return set(chosen)
