"""Deterministic finite automata over numbered symbols, such as bytes or a language model's tokens."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sumprod.arrays import Flags, Integers
from sumprod.errors import InputError, LimitError
from sumprod.jit import kernel
from sumprod.limits import MAX_AUTOMATON_ENTRIES, MAX_AUTOMATON_STATES
from sumprod.sequences.batches import Sequences


class Automaton:
    """An automaton that starts in state 0 and, on a symbol, moves to `transitions[state, columns[symbol]]`.

    Symbols that always act alike share a column, so a large vocabulary costs little. By default each has its own.
    `&`, `|` and `~` give the smallest automaton for both, either and the opposite.

    >>> has_01 = Automaton([[1, 0], [1, 2], [2, 2]], accepting=[False, False, True])
    >>> has_01.accepts([1, 0, 0, 1]), (~has_01).accepts([1, 1, 0])
    (True, True)
    """

    def __init__(self, transitions: ArrayLike, accepting: ArrayLike, columns: ArrayLike | None = None) -> None:
        self.transitions = _numbers(transitions, 2, len(np.atleast_1d(accepting)), "transitions", "states")
        self.states, width = self.transitions.shape
        self.columns = _numbers(np.arange(width) if columns is None else columns, 1, width, "columns", "columns")
        self.accepting: Flags = np.array(accepting)
        if self.accepting.shape != (self.states,) or self.accepting.dtype != bool:
            raise InputError(f"`accepting` must hold True or False for each of the {self.states} states.")
        self.accepting.flags.writeable = False

    @staticmethod
    def explore(
        start: Hashable, step: Callable[[Any, Any], Hashable], accepts: Callable[[Any], bool], symbols: Iterable[Any]
    ) -> "Automaton":
        """Return the smallest automaton of a function from a state and a symbol to the next state.

        States are any hashable values. `symbols` has the value that `step` gets for each symbol, in their order.

        >>> Automaton.explore(0, lambda total, digit: (total + digit) % 3, lambda total: total == 0, range(10))
        <Automaton: 3 states, 10 symbols>
        """
        distinct: dict[Any, int] = {}
        columns = [distinct.setdefault(symbol, len(distinct)) for symbol in symbols]
        numbers, states = {start: 0}, [start]
        rows: list[list[int]] = []
        for state in states:
            rows.append(row := [])
            for following in (step(state, symbol) for symbol in distinct):
                if following not in numbers:
                    numbers[following] = len(states)
                    states.append(following)
                row.append(numbers[following])
            _require_small(len(states), len(distinct))
        return Automaton(rows, [bool(accepts(state)) for state in states], columns).minimised()

    def __repr__(self) -> str:
        return f"<Automaton: {self.states:,} states, {len(self.columns):,} symbols>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Automaton) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __and__(self, other: "Automaton") -> "Automaton":
        return self._product(other, np.logical_and) if isinstance(other, Automaton) else NotImplemented

    def __or__(self, other: "Automaton") -> "Automaton":
        return self._product(other, np.logical_or) if isinstance(other, Automaton) else NotImplemented

    def __invert__(self) -> "Automaton":
        return Automaton(self.transitions, ~self.accepting, self.columns).minimised()

    def accepts(self, symbols: Sequence[int]) -> bool:
        """Return whether the symbols lead to an accepting state."""
        state = 0
        for column in self.columns[_numbers(symbols, 1, len(self.columns), "symbols", "symbols")].tolist():
            state = self.transitions[state, column]
        return bool(self.accepting[state])

    @cached_property
    def distances(self) -> np.ndarray:
        """The fewest symbols that lead from each state to an accepting one; infinity if none do."""
        from scipy.sparse import csgraph, csr_array

        onward = self.transitions[:, np.unique(self.columns)]
        onward.sort(axis=1)
        sources, places = np.nonzero(np.diff(onward, axis=1, prepend=-1))
        backward = csr_array((np.ones(len(sources)), (onward[sources, places], sources)), shape=(self.states,) * 2)
        return csgraph.dijkstra(backward, indices=np.flatnonzero(self.accepting), min_only=True)

    def over(self, spellings: Sequences) -> "Automaton":
        """Return the automaton whose symbols are tokens, each of which spells a sequence of this one's symbols."""
        _require_small(self.states, len(spellings.lengths))
        reached = np.empty((len(spellings.lengths), self.states), np.int32)
        _read_from_every_state(self.transitions.T.copy(), self.columns, spellings.tokens, spellings.starts, reached)
        columns, examples = distinct_rows(reached)
        return Automaton(reached[examples].T, self.accepting, columns).minimised()

    def minimised(self) -> "Automaton":
        """Return the automaton of the same sequences with the fewest states and columns (Moore's algorithm)."""
        used, columns = np.unique(self.columns, return_inverse=True)
        table, seen, frontier = self.transitions[:, used], np.arange(self.states) == 0, np.zeros(1, np.int32)
        while len(frontier):
            frontier = pd.unique(table[frontier].ravel())
            seen[frontier := frontier[~seen[frontier]]] = True
        table, accepting = (np.cumsum(seen, dtype=np.int32) - 1)[table[seen]], self.accepting[seen]
        groups, count = accepting.astype(np.int32), 0
        while True:
            groups, examples = distinct_rows(np.column_stack([groups, groups[table]]))
            if count == (count := len(examples)):
                break
        table = groups[table[examples]]
        merged, kept = distinct_rows(table.T)
        return Automaton(table[:, kept], accepting[examples], merged[columns])

    @cached_property
    def _identity(self) -> tuple[bytes, ...]:
        return self.transitions.tobytes(), self.accepting.tobytes(), self.columns.tobytes()

    def _product(self, other: "Automaton", combine: np.ufunc) -> "Automaton":
        """Return the automaton of the pairs of states that can be reached. A pair is one number."""
        if len(self.columns) != len(other.columns):
            raise InputError(f"Automata over {len(self.columns)} and {len(other.columns)} symbols cannot be combined.")
        columns, examples = distinct_rows(np.column_stack([self.columns, other.columns]))
        left, right = self.transitions[:, self.columns[examples]], other.transitions[:, other.columns[examples]]
        pairs, rows, done = np.zeros(1, np.int64), [], 0
        while done < len(pairs):
            lefts, rights = np.divmod(pairs[done:], other.states)
            rows.append(left[lefts].astype(np.int64) * other.states + right[rights])
            done, pairs = len(pairs), pd.unique(np.concatenate([pairs, rows[-1].ravel()]))
            _require_small(len(pairs), len(examples))
        table = pd.Index(pairs).get_indexer(np.concatenate(rows).ravel()).reshape(len(pairs), -1)
        accepting = combine(self.accepting[pairs // other.states], other.accepting[pairs % other.states])
        return Automaton(table, accepting, columns).minimised()


def distinct_rows(matrix: Integers) -> tuple[Integers, Integers]:
    """Return a number for each row, equal for equal rows and given in order from 0, and the first row with each."""
    numbers, examples = np.empty((2, len(matrix)), np.int32)
    count = _number_rows(np.ascontiguousarray(matrix, np.int32).view(np.uint32), numbers, examples)
    return numbers, examples[:count]


@kernel
def _number_rows(matrix: Integers, numbers: Integers, examples: Integers) -> int:
    """Fill in the results of `distinct_rows` through a hash table, and return the count of distinct rows."""
    slots, count = np.full(2 * len(matrix) + 1, -1, np.int32), 0
    for row in range(len(matrix)):
        code = np.uint64(0)
        for entry in matrix[row]:
            code = (code + entry + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(code >> np.uint64(24)) % len(slots)
        while slots[slot] >= 0:
            differences, example = 0, examples[slots[slot]]
            for place in range(matrix.shape[1]):
                differences += matrix[example, place] != matrix[row, place]
            if not differences:
                break
            slot = (slot + 1) % len(slots)
        if slots[slot] < 0:
            slots[slot], examples[count], count = count, row, count + 1
        numbers[row] = slots[slot]
    return count


@kernel
def _read_from_every_state(
    by_column: Integers, columns: Integers, symbols: Integers, starts: Integers, reached: Integers
) -> None:
    for token in range(len(reached)):
        for state in range(reached.shape[1]):
            reached[token, state] = state
        for place in range(starts[token], starts[token + 1]):
            column = columns[symbols[place]]
            for state in range(reached.shape[1]):
                reached[token, state] = by_column[column, np.uint32(reached[token, state])]


def _numbers(given: ArrayLike, axes: int, limit: int, name: str, what: str) -> Integers:
    """Return a read-only array of whole numbers below a limit."""
    try:
        array = np.asarray(given)
    except ValueError:
        array = np.asarray(None)
    is_valid = array.dtype.kind in "iu" and array.min(initial=0) >= 0 and array.max(initial=0) < limit
    if array.ndim != axes or not (is_valid if array.size else name == "symbols"):
        shape = "matrix" if axes == 2 else "list"
        raise InputError(f"`{name}` must be a {shape} of the numbers of {what}, from 0 to {limit - 1}.")
    array = array.astype(np.int32, order="C")
    array.flags.writeable = False
    return array


def _require_small(states: int, columns: int) -> None:
    if states > (limit := min(MAX_AUTOMATON_STATES, MAX_AUTOMATON_ENTRIES // columns)):
        raise LimitError(
            f"The constraint needs an automaton of more than {limit:,} states, which is the limit. Each keyword in "
            "any order doubles the states, a limit on words multiplies them, and each banned word adds a few."
        )
