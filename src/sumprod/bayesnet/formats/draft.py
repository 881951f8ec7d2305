"""What every reader shares: the variables and tables found so far, and errors that give the line."""

import contextlib
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import compute

from sumprod.arrays import Floats
from sumprod.bayesnet.core.dag import FamilyError
from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.core.tables import require_room
from sumprod.data.variables import Discrete, State
from sumprod.errors import FileFormatError, InputError, LimitError, suggestion

Place = Any  # whatever a reader can turn into a line number, which it need do only for an error


class Draft:
    """The parts of a network as a reader finds them."""

    def __init__(self, source: str, line_of: Callable[[Place], int]) -> None:
        self.source, self.line_of = source, line_of
        self.variables: dict[str, Discrete] = {}
        self.parents: dict[str, Sequence[str]] = {}
        self.tables: dict[str, Floats] = {}
        self.advice = ""  # what follows the message about a wrong row
        self._places: dict[str, Place] = {}
        self._row_places: dict[str, Callable[[int], Place]] = {}
        self._entries = 0

    def fail(self, problem: str, place: Place, kind: type[InputError] = FileFormatError) -> NoReturn:
        """Raise an error that gives the line."""
        raise kind(f"{problem} ({self.source}, line {self.line_of(place)})") from None

    def declare(self, name: str, states: Sequence[State] | int, place: Place) -> None:
        """Add a variable."""
        if name in self.variables:
            self.fail(f"The variable {name} is declared twice.", place)
        try:
            self.variables[name] = Discrete(name, states)
        except InputError as error:
            self.fail(str(error), place)
        self._places[name] = place

    def scope(self, names: Sequence[str], place: Place) -> list[Discrete]:
        """Return the variables along a table's axes, once it is clear that the table is within the limits."""
        for name in names:
            if name not in self.variables:
                self.fail(f"The variable {name!r} is not declared. {suggestion(name, self.variables)}", place)
        scope = [self.variables[name] for name in names]
        try:
            self._entries = require_room([shape_of(scope)], self._entries)
        except LimitError as error:
            self.fail(str(error), place, LimitError)
        return scope

    def numbers(self, texts: Sequence[str], count: int, what: str, places: Sequence[Place]) -> Floats:
        """Return a row for each text, which must list `count` numbers."""
        if count * len(texts) > 300:  # Arrow is five times faster by the number, but slow to call
            lists = compute.ascii_split_whitespace(pa.array([text.strip() for text in texts], pa.string()))
            with contextlib.suppress(pa.ArrowInvalid):
                if (np.diff(lists.offsets) == count).all():
                    return lists.values.cast(pa.float64()).to_numpy().reshape(-1, count)
        rows = []
        for words, place in zip(map(str.split, texts), places, strict=True):
            try:
                rows.append(list(map(float, words)))
            except ValueError as error:
                self.fail(f"{what} holds {str(error).partition(': ')[2][:40]}, which is not a number.", place)
            if len(words) != count:
                self.fail(f"{what} needs {count:,} numbers, but has {len(words):,}.", place)
        return np.array(rows)

    def define(self, scope: Sequence[Discrete], table: Floats, place: Place, row_place: Callable[[int], Place]) -> None:
        """Add the table of the last variable in a scope. `row_place` finds a row by its number, if one is wrong."""
        *parents, name = (variable.name for variable in scope)
        if name in self.tables:
            self.fail(f"{name} has a second table.", place)
        self.parents[name], self.tables[name], self._places[name] = parents, table.reshape(shape_of(scope)), place
        self._row_places[name] = row_place

    def network(self) -> PlainBayesianNetwork:
        """Return the finished network."""
        if not self.variables:
            self.fail("The file declares no variable.", 0)
        try:
            return PlainBayesianNetwork(self.variables.values(), self.parents, self.tables)
        except FamilyError as error:
            if error.row is None:
                self.fail(str(error), self._places[error.name])
            self.fail(f"{error} {self.advice}".strip(), self._row_places[error.name](error.row))


def shape_of(scope: Sequence[Discrete]) -> list[int]:
    """Return the shape of a table over some variables."""
    return [len(variable.states) for variable in scope]


def word_start(text: str, word: int) -> int:
    """Return where a word of a text starts, given its number; past the last word, where the text ends."""
    found = next(itertools.islice(re.finditer(r"\S+", text), word, None), None)
    return found.start() if found else len(text.rstrip())


def rows_as_text(table: Floats, separator: str = " ") -> list[str]:
    """Return each row of a table, with the fewest digits that read back as the same numbers."""
    return [separator.join(map(repr, row)) for row in table.reshape(-1, table.shape[-1] if table.ndim else 1).tolist()]
