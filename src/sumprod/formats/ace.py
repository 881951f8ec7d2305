"""Arithmetic circuits from Ace (Chavira and Darwiche): an .ac file, and the .lmap that gives its literals a meaning."""

import math

from sumprod.data.variables import Discrete
from sumprod.errors import InputError
from sumprod.formats.draft import Draft
from sumprod.formats.nnf import FALSE, TRUE, read_c2d
from sumprod.formats.records import lines_of
from sumprod.limits import MAX_STATES


class LiteralMap:
    """The variables of a network, and for each literal its weight and the state that it indicates, if any."""

    def __init__(self, data: bytes, source: str) -> None:
        self.source, self.draft = source, Draft(source)
        self.variables: list[Discrete] = []
        self.weights: dict[int, float] = {}
        self.states: dict[int, tuple[int, int]] = {}
        self._positions: dict[str, int] = {}
        self._state_count = 0
        for place, line in enumerate(lines_of(data), 1):
            if line.lstrip().startswith("cc$"):
                self.draft.place = place
                try:
                    self._take(*[field.strip() for field in line.strip().rstrip("$").split("$")[1:]])
                except InputError:
                    raise
                except (ValueError, IndexError):
                    self.draft.fail(f"Expected a line of Ace's literal map, but found {line.strip()[:60]!r}.")

    def _take(self, tag: str = "", *fields: str) -> None:
        if tag in ("K", "S"):
            if fields[0] not in ("ALWAYS_SUM", "NORMAL"):
                self.draft.fail(f"The circuit was compiled as {fields[0]}; only ALWAYS_SUM and NORMAL can be read.")
        elif tag == "V":
            self._declare(fields[0], int(fields[1]), fields[2:])
        elif tag in ("I", "P", "C", "A"):
            literal, weight = int(fields[0]), float(fields[1])
            if literal in self.weights:
                self.draft.fail(f"The literal {literal} is defined twice.")
            if not 0 <= weight < math.inf:
                self.draft.fail(f"A weight must be a number from 0 up, not {fields[1]}.")
            self.weights[literal] = weight
            if tag == "I":
                # Older maps give the variable, the state's name and its position; newer ones start with an operator.
                self.states[literal] = self._state(fields[3 if fields[2] in ("+", "X") else 2], int(fields[-1]))
        elif tag not in ("N", "v", "t", "T"):  # counts that nothing needs
            raise ValueError

    def _declare(self, name: str, count: int, states: tuple[str, ...]) -> None:
        self._state_count += count
        self.draft.require_few(self._state_count, MAX_STATES, "states")
        if name in self._positions:
            self.draft.fail(f"The variable {name} is declared twice.")
        if count < 1 or (states and not len(states) == len(set(states)) == count):
            self.draft.fail(f"The variable {name} must have {max(count, 1)} different states.")
        self._positions[name] = len(self.variables)
        self.variables.append(Discrete(name, states or count))

    def _state(self, name: str, state: int) -> tuple[int, int]:
        if name not in self._positions:
            self.draft.fail(f"The variable {name} is not declared on an earlier line.")
        if not 0 <= state < len(self.variables[self._positions[name]].states):
            self.draft.fail(f"The variable {name} has no state at position {state}.")
        return self._positions[name], state


def parse(data: bytes, source: str, literals: LiteralMap) -> tuple[Draft, int]:
    """Return the nodes of a circuit and its root, which may be FALSE."""
    draft = Draft(source)
    draft.gaps, draft.variables = "free", dict(enumerate(literals.variables))

    def literal(number: int) -> int:
        if number not in literals.weights:
            draft.fail(f"The literal {number} is not in {literals.source}.")
        weight = literals.weights[number]
        if number in literals.states:
            indicator = draft.indicator(*literals.states[number])
            return indicator if weight == 1 else draft.product([draft.constant(weight), indicator])
        return TRUE if weight == 1 else draft.constant(weight) if weight else FALSE

    root, _ = read_c2d(lines_of(data), draft, literal)
    return draft, draft.constant(1) if root == TRUE else root
