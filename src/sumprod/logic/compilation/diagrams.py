"""Building a smooth d-DNNF from the bottom up, as sums of pairs in which equal parts are shared."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate, zip_longest
from typing import Any

from sumprod.data.variables import Discrete
from sumprod.errors import LimitError
from sumprod.jit import clock
from sumprod.limits import MAX_DIAGRAM_TERMS

# These stand in the place of a unit. TRUE is over no variable.
FALSE = -2
TRUE = -1

OUT_OF_TIME = "Compilation was stopped at its time limit. Raise time_limit, or simplify the formula."

Term = tuple[int, int]  # the conjunction of two units, of which only the second may be TRUE
Moves = Callable[[int, Any], Iterable[tuple[tuple[int, ...], Hashable]]]  # see `Diagram.unrolled`


class Diagram:
    """Units, children first. The first ones are the indicators of each state of each variable.

    The caller keeps it smooth and deterministic: the terms of a sum are over the same variables, and share no model.
    """

    def __init__(self, variables: Iterable[Discrete]) -> None:
        self.variables = tuple(variables)
        self._first_indicator = [0, *accumulate(len(variable.states) for variable in self.variables)]
        self.units: list[tuple[Term, ...]] = [()] * self._first_indicator[-1]
        self._term_count = 0
        self._unit_of: dict[tuple[Term, ...], int] = {}

    def indicator(self, position: int, state: int) -> int:
        """Return the unit that says that the variable at a position has a state."""
        return self._first_indicator[position] + state

    def one_of(self, position: int, states: Iterable[int]) -> int:
        """Return the unit that says that a variable has one of some states."""
        return self.sum((self.indicator(position, state), TRUE) for state in states)

    def sum(self, terms: Iterable[Term]) -> int:
        """Return the disjunction of some terms, in its simplest form."""
        kept = tuple(
            (right, left) if left == TRUE else (left, right) for left, right in terms if left > FALSE and right > FALSE
        )
        if not kept:
            return FALSE
        if len(kept) == 1 and kept[0][1] == TRUE:
            return kept[0][0]
        unit = self._unit_of.setdefault(kept, len(self.units))
        if unit == len(self.units):
            self.units.append(kept)
            self._term_count += len(kept)
            require_few_terms(self._term_count)
        return unit

    def product(self, units: Sequence[int]) -> int:
        """Return the conjunction of some units, as a balanced tree of pairs."""
        while len(units) > 1:
            units = [self.sum([pair]) for pair in zip_longest(units[::2], units[1::2], fillvalue=TRUE)]
        return units[0] if units else TRUE

    def unrolled(
        self, levels: Sequence[Sequence[int]], start: Hashable, moves: Moves, deadline: float = math.inf
    ) -> int:
        """Return the ordered decision diagram of an automaton that reads the variables, those of one level at a time.

        `moves(level, state)` yields each way to set the level's variables, with the state that follows. Only accepting
        moves may leave the last level.
        """
        # Forward: number the states of each level, and list their moves as (unit of the values, next state).
        states: dict[Hashable, int] = {start: 0}
        moves_by_level = []
        move_count = 0
        for level, positions in enumerate(levels):
            next_states: dict[Hashable, int] = {}
            unit_of_values: dict[tuple[int, ...], int] = {}
            moves_by_state = []
            for state in states:
                listed = []
                for values, after in moves(level, state):
                    if values not in unit_of_values:
                        unit_of_values[values] = self.product(list(map(self.indicator, positions, values)))
                    listed.append((unit_of_values[values], next_states.setdefault(after, len(next_states))))
                moves_by_state.append(listed)
                move_count += len(listed)
                require_few_terms(move_count)
            if clock() > deadline:
                raise LimitError(OUT_OF_TIME)
            moves_by_level.append(moves_by_state)
            states = next_states

        # Backward: a state's unit is the sum over its moves. States with the same future get the same unit.
        units = [TRUE] * len(states)
        while moves_by_level:
            units = [self.sum([(read, units[after]) for read, after in listed]) for listed in moves_by_level.pop()]
        return units[0]

    def below(self, root: int) -> list[tuple[Term, ...]]:
        """Return the indicators and the other units from a root down, numbered afresh. The root is the last sum."""
        first_sum = self._first_indicator[-1]
        reached = {root}
        for unit in range(root, first_sum - 1, -1):
            if unit in reached:
                reached.update(*self.units[unit])
        kept = sorted(unit for unit in reached if unit >= first_sum)
        new = {old: number for number, old in enumerate(kept, first_sum)}
        sums = [tuple((new.get(left, left), new.get(right, right)) for left, right in self.units[old]) for old in kept]
        if not sums:  # the root is an indicator
            sums = [((root, TRUE),)]
        return self.units[:first_sum] + sums


def require_few_terms(count: int) -> None:
    """Raise if a compiled formula would be too large."""
    if count > MAX_DIAGRAM_TERMS:
        raise LimitError(f"The compiled formula would have more than {MAX_DIAGRAM_TERMS:,} terms, which is the limit.")
