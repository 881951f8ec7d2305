"""The form of a compiled formula: a smooth, decomposable circuit of sums of pairs, whose terms share no model."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate
from typing import Any

from sumprod.data.variables import Discrete
from sumprod.errors import LimitError
from sumprod.jit import clock
from sumprod.limits import MAX_DIAGRAM_TERMS

FALSE, TRUE = -2, -1  # in the place of a unit; TRUE is over no variable
OUT_OF_TIME = "Compilation was stopped at its time limit. Raise time_limit, or simplify the formula."

Term = tuple[int, int]
Moves = Callable[[int, Any], Iterable[tuple[tuple[int, ...], Hashable]]]


class Diagram:
    """Units, children first. The first ones are the indicators of each state of each variable; equal ones are shared.

    The caller keeps it smooth: all terms of a sum are over the same variables.
    """

    def __init__(self, variables: Iterable[Discrete]) -> None:
        self.variables = tuple(variables)
        self.firsts = [0, *accumulate(len(variable.states) for variable in self.variables)]
        self.units: list[tuple[Term, ...]] = [()] * self.firsts[-1]
        self.size = 0  # in terms
        self._known: dict[tuple[Term, ...], int] = {}

    def indicator(self, position: int, state: int) -> int:
        """Return the unit that a variable has the state at some place."""
        return self.firsts[position] + state

    def one_of(self, position: int, states: Iterable[int] | None = None) -> int:
        """Return the unit that a variable has one of some states; by default, any."""
        states = range(len(self.variables[position].states)) if states is None else states
        return self.sum((self.indicator(position, state), TRUE) for state in states)

    def sum(self, terms: Iterable[Term]) -> int:
        """Return the unit that one of some pairs of units holds."""
        kept = tuple(
            (left, right) if left != TRUE else (right, left) for left, right in terms if left > FALSE and right > FALSE
        )
        if not kept or (len(kept) == 1 and kept[0][1] == TRUE):
            return kept[0][0] if kept else FALSE
        if (unit := self._known.setdefault(kept, len(self.units))) == len(self.units):
            self.units.append(kept)
            self.size += len(kept)
            require_few_terms(self.size)
        return unit

    def product(self, units: Sequence[int]) -> int:
        """Return the unit that all of some units hold, as a balanced tree of pairs."""
        while len(units) > 1:
            pairs = zip(units[::2], [*units[1::2], TRUE], strict=False)
            units = [self.sum([pair]) for pair in pairs]
        return units[0] if units else TRUE

    def unrolled(
        self, levels: Sequence[Sequence[int]], start: Hashable, moves: Moves, deadline: float = math.inf
    ) -> int:
        """Return the unit that an automaton can read all variables, those of one level at a time.

        `moves(level, state)` yields each way to set the level's variables, with the state that follows. Only accepting
        moves may leave the last level.
        """
        states: dict[Hashable, int] = {start: 0}
        tables, size = [], 0
        for level, positions in enumerate(levels):
            following, cubes, table = dict[Hashable, int](), dict[tuple[int, ...], int](), []
            for state in states:
                row = []
                for values, after in moves(level, state):
                    if values not in cubes:
                        cubes[values] = self.product(list(map(self.indicator, positions, values)))
                    row.append((cubes[values], following.setdefault(after, len(following))))
                table.append(row)
                require_few_terms(size := size + len(row))
            if clock() > deadline:
                raise LimitError(OUT_OF_TIME)
            tables.append(table)
            states = following
        units = [TRUE] * len(states)
        while tables:
            units = [self.sum([(cube, units[after]) for cube, after in row]) for row in tables.pop()]
        return units[0]

    def below(self, root: int) -> list[tuple[Term, ...]]:
        """Return the indicators and the other units from a root down, numbered afresh. The root is the last sum."""
        first, reached = self.firsts[-1], {root}
        for unit in range(root, first - 1, -1):
            if unit in reached:
                reached.update(*self.units[unit])
        inner = sorted(unit for unit in reached if unit >= first)
        number = {old: new for new, old in enumerate(inner, first)}.get
        sums = [tuple((number(a, a), number(b, b)) for a, b in self.units[unit]) for unit in inner]
        return self.units[:first] + (sums or [((root, TRUE),)])


def require_few_terms(count: int) -> None:
    """Raise if a compiled formula would be too large."""
    if count > MAX_DIAGRAM_TERMS:
        raise LimitError(f"The compiled formula would have more than {MAX_DIAGRAM_TERMS:,} terms, which is the limit.")
