"""Arithmetic circuits from Ace (Chavira and Darwiche): an .ac file, and the .lmap that gives its literals a meaning."""

import math

from sumprod.data.variables import Discrete
from sumprod.errors import InputError
from sumprod.formats.draft import Draft
from sumprod.formats.nnf import FALSE, TRUE, read_c2d
from sumprod.formats.records import lines_of
from sumprod.limits import MAX_IMPLIED_STATES, MAX_STATES


class LiteralMap:
    """The variables of a network, and for each literal its weight and the state that it indicates, if any.

    Only lines that start with "cc$" hold data, in fields between dollar signs. The first field is a tag: V for a
    variable, and for a literal I (an indicator), P (a parameter), C or A (constants).
    """

    def __init__(self, data: bytes, source: str) -> None:
        self.source = source
        self.variables: list[Discrete] = []
        self.weights: dict[int, float] = {}
        self.indicated: dict[int, tuple[int, int]] = {}  # the positions of a variable and of its state
        self._draft = Draft(source)  # for its errors
        self._positions: dict[str, int] = {}
        self._states = 0
        lines = lines_of(data)
        self._unlisted_states = -len(lines)  # any line may be the indicator of a state
        for number, line in enumerate(map(str.strip, lines), 1):
            if not line.startswith("cc$"):
                continue
            self._draft.place = number
            try:
                self._take(*[field.strip() for field in line.rstrip("$").split("$")[1:]])
            except InputError:
                raise
            except (ValueError, IndexError):
                self._draft.fail(f"Expected a line of Ace's literal map, but found {line[:60]!r}.")

    def _take(self, tag: str = "", *fields: str) -> None:
        """Read a line of a literal map: V declares a variable, I is an indicator, and P, C and A are weights."""
        if tag in ("K", "S"):  # the kind of the circuit, and the space of its numbers
            if fields[0] not in ("ALWAYS_SUM", "NORMAL"):
                self._draft.fail(f"The circuit was compiled as {fields[0]}; only ALWAYS_SUM and NORMAL can be read.")
        elif tag == "V":
            self._declare(fields[0], int(fields[1]), fields[2:])
        elif tag in ("I", "P", "C", "A"):
            literal = int(fields[0])
            self._weigh(literal, fields[1])
            if tag == "I":
                # Older maps give the variable, the state's name and its position; newer ones start with an operator.
                name = fields[3] if fields[2] in ("+", "X") else fields[2]
                self.indicated[literal] = self._find_state(name, int(fields[-1]))
        elif tag not in ("N", "v", "t", "T"):  # counts that nothing needs
            raise ValueError

    def _declare(self, name: str, count: int, states: tuple[str, ...]) -> None:
        self._states += count
        self._unlisted_states += count - len(states)
        self._draft.require_few(self._states, MAX_STATES, "states")
        self._draft.require_few(self._unlisted_states, MAX_IMPLIED_STATES, "states that the file does not list")
        if name in self._positions:
            self._draft.fail(f"The variable {name} is declared twice.")
        if count < 1 or (states and not len(states) == len(set(states)) == count):
            self._draft.fail(f"The variable {name} must have {max(count, 1)} different states.")
        self._positions[name] = len(self.variables)
        self.variables.append(Discrete(name, states or count))

    def _weigh(self, literal: int, text: str) -> None:
        weight = float(text)
        if literal in self.weights:
            self._draft.fail(f"The literal {literal} is defined twice.")
        if not 0 <= weight < math.inf:
            self._draft.fail(f"A weight must be a number from 0 up, not {text}.")
        self.weights[literal] = weight

    def _find_state(self, name: str, state: int) -> tuple[int, int]:
        if name not in self._positions:
            self._draft.fail(f"The variable {name} is not declared on an earlier line.")
        position = self._positions[name]
        if not 0 <= state < len(self.variables[position].states):
            self._draft.fail(f"The variable {name} has no state at position {state}.")
        return position, state


def parse(data: bytes, source: str, literals: LiteralMap) -> tuple[Draft, int]:
    """Return the nodes of a circuit and its root."""
    draft = Draft(source)
    draft.gaps = "free"
    draft.variables = dict(enumerate(literals.variables))

    def literal(number: int) -> int:
        if number not in literals.weights:
            draft.fail(f"The literal {number} is not in {literals.source}.")
        weight = literals.weights[number]
        if number in literals.indicated:
            indicator = draft.indicator(*literals.indicated[number])
            return indicator if weight == 1 else draft.product([draft.constant(weight), indicator])
        if weight == 0:
            return FALSE
        return TRUE if weight == 1 else draft.constant(weight)

    root, _ = read_c2d(lines_of(data), draft, literal)
    if root == FALSE:
        raise InputError(f"{source} is 0 everywhere, so it is no distribution.")
    return draft, draft.constant(1) if root == TRUE else root
