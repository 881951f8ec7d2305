"""Formulas bound to variables, as numbered gates in which equal parts are one. Nothing here recurses."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from sumprod.data.conditions import is_value, region_of
from sumprod.data.schema import Schema
from sumprod.data.variables import Binary, Discrete
from sumprod.errors import InputError
from sumprod.logic.constraint import Constraint
from sumprod.logic.diagrams import TRUE
from sumprod.logic.formulas import Atom, Between, Formula, Variables, require_discrete

NO, YES = 0, 1  # the first two gates
ATOM = -1  # in the place of `low`

Gate = tuple[int, int, Any]  # low, high and children; or ATOM, a variable's position, and its allowed states as bits


def parts_of(formula: Formula) -> Iterator[Formula]:
    """Yield each part of a formula once, from left to right, after its own parts."""
    seen, stack = {id(formula)}, [(formula, iter(getattr(formula, "parts", ())))]
    while stack:
        for part in stack[-1][1]:
            if id(part) not in seen:
                seen.add(id(part))
                stack.append((part, iter(getattr(part, "parts", ()))))
                break
        else:
            yield stack.pop()[0]


def variables_of(formula: Formula, variables: Variables = None) -> list[Discrete]:
    """Return the variables in a user's list, or else in order of appearance. A name that has no states is binary."""
    parts = list(parts_of(formula))
    found: dict[str, Discrete | None] = dict.fromkeys(part.name for part in parts if isinstance(part, Atom))
    owners = [part for part in parts if part.declared]
    found.update({variable.name: variable for part in owners[::-1] for variable in part.declared})
    if variables is None:
        # The order of a file or a compiled constraint holds, whatever is added to it.
        listed = [variable.name for part in owners if not isinstance(part, Atom) for variable in part.declared]
        variables = list(dict.fromkeys([*listed, *found]))
    elif isinstance(variables, str | set | frozenset) or not isinstance(variables, Iterable):
        raise InputError(f"variables must be a list of names or variables, in order, not {variables!r:.80}.")
    chosen = map(require_discrete, variables)
    own = [found.get(variable) or Binary(variable) if isinstance(variable, str) else variable for variable in chosen]
    if absent := found.keys() - {variable.name for variable in own}:
        raise InputError(f"The formula is also over {min(absent)!r}, which is not among the variables.")
    return own


class Gates:
    """Gates, children first, and `order`: the positions of the variables that they read, by first appearance."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.gates: list[Gate] = [(1, 0, ()), (0, 0, ())]
        self.order: dict[int, None] = {}
        self.work = 0  # how many children `given` has visited
        self.compiled_size = 0  # the terms of the parts that were compiled already
        self._known: dict[Gate, int] = {}
        self._scopes = [0, 0]

    def add(self, formula: Formula) -> int:
        """Return the gate of a formula."""
        made: dict[int, int] = {}
        for part in parts_of(formula):
            for variable in part.declared:
                own = self._variable(variable.name)[1]
                if own.states != variable.states and set(own.states) != set(variable.states):
                    raise InputError(
                        f"{own.name} has the states {own.states} here and {variable.states} in the formula."
                    )
            if isinstance(part, Between):
                made[id(part)] = self.between(part.low, part.high, [made[id(own)] for own in part.parts])
            elif isinstance(part, Atom):
                made[id(part)] = self._condition(part.name, part.condition)
            else:
                assert isinstance(part, Constraint)
                made[id(part)] = self._constraint(part)
        return made[id(formula)]

    def atom(self, position: int, states: int) -> int:
        """Return the gate that a variable has one of the states whose bits are set."""
        if states in (0, self._all_states(position)):
            return YES if states else NO
        return self._gate((ATOM, position, states))

    def between(self, low: int, high: int, children: list[int]) -> int:
        """Return the gate that from `low` to `high` of some gates hold, in its simplest form."""
        held, children = children.count(YES), sorted([child for child in children if child > YES])
        low, high, count = max(low - held, 0), min(high - held, len(children)), len(children)
        if low > high or (low, high) == (0, count):
            return NO if low > high else YES
        if high == count and low in (1, count):  # in a conjunction or a disjunction, repeats do not matter
            children = list(dict.fromkeys(children))
            low, high = min(low, len(children)), len(children)
        if len(children) == 1:
            kind, position, below = self.gates[children[0]]
            if low or kind == ATOM:
                return children[0] if low else self.atom(position, self._all_states(position) ^ below)
            if (kind, position, len(below)) == (0, 0, 1):
                return below[0]
        return self._gate((low, high, tuple(children)))

    def scope(self, gate: int) -> int:
        """Return the variables that a gate reads, with a bit for each position."""
        for low, position, children in self.gates[len(self._scopes) : gate + 1]:
            scope = 1 << position if low == ATOM else 0
            for child in () if low == ATOM else children:
                scope |= self._scopes[child]
            self._scopes.append(scope)
        return self._scopes[gate]

    def given(self, root: int, states: Mapping[int, int], scope: int) -> int:
        """Return what remains of a gate once the variables of a scope have some states."""
        if not self.scope(root) & scope:
            return root
        scopes, done, stack = self._scopes, dict[int, int](), [root]
        while stack:
            low, high, children = self.gates[gate := stack.pop()]
            if low == ATOM:
                done[gate] = children >> states[high] & 1
            elif gate not in done:
                self.work += len(children) + 8
                if waiting := [child for child in children if scopes[child] & scope and child not in done]:
                    stack += [gate, *waiting]
                else:
                    done[gate] = self.between(low, high, [done.get(child, child) for child in children])
        return done[root]

    def _gate(self, gate: Gate) -> int:
        if (number := self._known.setdefault(gate, len(self.gates))) == len(self.gates):
            self.gates.append(gate)
        return number

    def _all_states(self, position: int) -> int:
        return (1 << int(self.schema.state_counts[position])) - 1

    def _variable(self, name: str) -> tuple[int, Discrete]:
        position = self.schema.find(name)
        if not isinstance(variable := self.schema.variables[position], Discrete):
            raise InputError(
                f"{name} is not discrete, so it cannot be in a formula. It can be among the conditions given."
            )
        return position, variable

    def _condition(self, name: str, condition: Any) -> int:
        position, variable = self._variable(name)
        self.order.setdefault(position)
        if is_value(condition) and (cell := variable.encode_one(condition)) >= 0:
            return self.atom(position, 1 << int(cell))
        weights = region_of(variable, condition).weight_at(np.arange(float(len(variable.states))))
        if not np.isin(weights, (0, 1)).all():
            raise InputError(f"A formula holds or does not, so it cannot take soft evidence on {name}.")
        return self.atom(position, sum(1 << state for state in np.flatnonzero(weights).tolist()))

    def _constraint(self, constraint: Constraint) -> int:
        variables, self.compiled_size = constraint.variables, self.compiled_size + constraint.size
        self.order.update(dict.fromkeys(self.schema.find(variables[own]) for own in constraint.reading_order()))
        made = [
            self._condition(variables[own].name, variables[own].states[state]) for own, state in constraint.literals
        ]
        for terms in constraint.units[len(made) :]:
            pairs = [made[a] if b == TRUE else self.between(2, 2, [made[a], made[b]]) for a, b in terms]
            made.append(self.between(1, len(pairs), pairs))
        return made[-1]
