"""What every reader shares: the variables and tables found so far, and errors that give the line."""

import math
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.arcs import FamilyError
from sumprod.data.variables import Discrete, State
from sumprod.errors import FileFormatError, InputError, LimitError, suggestion

MAX_ENTRIES = 10**8  # in all the tables of a file
MAX_AXES = 32


class Draft:
    """The parts of a network as a reader finds them. A *place* is whatever `line_of` turns into a line number."""

    def __init__(self, source: str, line_of: Callable[[int], int]) -> None:
        self.source, self.line_of = source, line_of
        self.variables: dict[str, Discrete] = {}
        self.parents: dict[str, Sequence[str]] = {}
        self.tables: dict[str, Floats] = {}
        self._places: dict[str, int] = {}
        self._row_places: dict[str, Callable[[int], int]] = {}
        self._entries = 0

    def fail(self, problem: str, place: int, kind: type[InputError] = FileFormatError) -> NoReturn:
        """Raise an error that gives the line."""
        raise kind(f"{problem} ({self.source}, line {self.line_of(place)})") from None

    def declare(self, name: str, states: Sequence[State] | int, place: int) -> None:
        """Add a variable."""
        if name in self.variables:
            self.fail(f"The variable {name} is declared twice.", place)
        try:
            self.variables[name] = Discrete(name, states)
        except InputError as error:
            self.fail(str(error), place)
        self._places[name] = place

    def scope(self, names: Sequence[str], place: int) -> list[Discrete]:
        """Return the variables along a table's axes, once it is clear that the table is within the limits."""
        for name in names:
            if name not in self.variables:
                self.fail(f"The variable {name!r} is not declared. {suggestion(name, self.variables)}", place)
        if len(names) > MAX_AXES:
            self.fail(f"A table is over {len(names)} variables; the limit is {MAX_AXES}.", place, LimitError)
        scope = [self.variables[name] for name in names]
        self._entries += math.prod(shape_of(scope))
        if self._entries > MAX_ENTRIES:
            self.fail(f"The tables need {self._entries:,} entries; the limit is {MAX_ENTRIES:,}.", place, LimitError)
        return scope

    def numbers(self, words: Sequence[str], count: int, what: str, place: int) -> Floats:
        """Return the `count` numbers that some words must be."""
        if len(words) != count:
            self.fail(f"{what} needs {count:,} numbers, but has {len(words):,}.", place)
        try:
            return np.array(words, np.float64)
        except ValueError as error:
            self.fail(f"{what} holds {str(error).partition(': ')[2][:50]}, which is not a number.", place)

    def define(
        self, scope: Sequence[Discrete], table: Floats, place: int, row_place: Callable[[int], int] | None = None
    ) -> None:
        """Add the table of the last variable in a scope. `row_place` finds a row by its number, if one is wrong."""
        *parents, name = (variable.name for variable in scope)
        if name in self.tables:
            self.fail(f"{name} has a second table.", place)
        self.parents[name], self.tables[name], self._places[name] = parents, table.reshape(shape_of(scope)), place
        if row_place:
            self._row_places[name] = row_place

    def blame(self, error: InputError) -> NoReturn:
        """Raise an error of the finished network again, with the line that caused it."""
        if not isinstance(error, FamilyError):
            self.fail(str(error), 0)
        if error.row is not None and error.name in self._row_places:
            self.fail(str(error), self._row_places[error.name](error.row))
        self.fail(str(error), self._places[error.name])


def shape_of(scope: Sequence[Discrete]) -> list[int]:
    """Return the shape of a table over some variables."""
    return [len(variable.states) for variable in scope]
