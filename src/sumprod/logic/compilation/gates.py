"""A formula bound to variables, as a Boolean circuit of numbered gates in which equal parts are one gate.

A gate is a plain tuple, since millions are made. It is one of:

- `(low, high, children)`, which holds if from `low` to `high` of the gates `children` do;
- `(ATOM, position, states)`, which holds if the variable at `position` has one of the states whose bits are set.

Nothing here recurses, so a formula may be nested to any depth.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sumprod.data.conditions import is_value, region_of
from sumprod.data.schema import Schema
from sumprod.data.variables import Discrete
from sumprod.errors import InputError
from sumprod.logic.compilation.ddnnf import DDNNF
from sumprod.logic.compilation.diagrams import TRUE

# The first two gates, which never hold and always hold.
NO = 0
YES = 1

ATOM = -1
_WORK_PER_GATE = 8  # a visit to a gate costs about as much as so many visits to its children; chosen by hand

Gate = tuple[int, int, Any]


class Gates:
    """Gates, children first, over the variables of a schema."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.gates: list[Gate] = [(1, 0, ()), (0, 0, ())]
        self.read_positions: dict[int, None] = {}  # of the variables that the formula reads, in order of appearance
        self.work = 0  # the steps that `given` has taken
        self.compiled_size = 0  # the terms of the parts that were compiled already
        self._number_of: dict[Gate, int] = {}
        self._scopes = [0, 0]

    def is_atom(self, gate: int) -> bool:
        """Return whether a gate is a condition on one variable."""
        return self.gates[gate][0] == ATOM

    def variable_order(self) -> list[int]:
        """Return the positions of all variables: first those that the formula reads, in order of appearance."""
        return list(dict.fromkeys([*self.read_positions, *range(len(self.schema))]))

    def require_same_states(self, variable: Discrete) -> None:
        """Raise unless the schema's variable of that name has the same states, in any order."""
        _, bound = self._variable(variable.name)
        if bound.states != variable.states and set(bound.states) != set(variable.states):
            raise InputError(f"{bound.name} has the states {bound.states} here and {variable.states} in the formula.")

    def condition(self, name: str, condition: Any) -> int:
        """Return the gate that a variable has a state, or meets a condition."""
        position, variable = self._variable(name)
        self.read_positions.setdefault(position)
        if is_value(condition):
            state = variable.encode_one(condition)
            if state >= 0:
                return self._atom(position, 1 << int(state))
        weights = region_of(variable, condition).weight_at(np.arange(float(len(variable.states))))
        if not np.isin(weights, (0, 1)).all():
            raise InputError(f"A formula holds or does not, so it cannot take soft evidence on {name}.")
        return self._atom(position, sum(1 << state for state in np.flatnonzero(weights).tolist()))

    def between(self, low: int, high: int, children: list[int]) -> int:
        """Return the gate that from `low` to `high` of some gates hold, in its simplest form."""
        sure = children.count(YES)
        children = sorted([child for child in children if child > YES])
        count = len(children)
        low = max(low - sure, 0)
        high = min(high - sure, count)
        if low > high:
            return NO
        if low == 0 and high == count:
            return YES
        if high == count and low in (1, count):  # in a conjunction or a disjunction, repeats do not matter
            children = list(dict.fromkeys(children))
            high = len(children)
            low = min(low, high)
        if len(children) == 1:
            return children[0] if low else self._negation(children[0])
        return self._gate((low, high, tuple(children)))

    def compiled(self, ddnnf: DDNNF) -> int:
        """Return the gate of a formula that is compiled already."""
        variables = ddnnf.variables
        self.compiled_size += ddnnf.size
        for position in ddnnf.variable_order():
            self.read_positions.setdefault(self.schema.find(variables[position]))
        gate_of = [
            self.condition(variables[position].name, variables[position].states[state])
            for position, state in ddnnf.literals
        ]
        for _, terms in ddnnf.sums():
            conjunctions = [
                gate_of[left] if right == TRUE else self.between(2, 2, [gate_of[left], gate_of[right]])
                for left, right in terms
            ]
            gate_of.append(self.between(1, len(conjunctions), conjunctions))
        return gate_of[ddnnf.root]

    def scope(self, gate: int) -> int:
        """Return the variables that a gate reads, with a bit for each position."""
        for low, position, children in self.gates[len(self._scopes) : gate + 1]:
            if low == ATOM:
                scope = 1 << position
            else:
                scope = 0
                for child in children:
                    scope |= self._scopes[child]
            self._scopes.append(scope)
        return self._scopes[gate]

    def given(self, root: int, states: Mapping[int, int], scope: int) -> int:
        """Condition a gate on the `states` of the variables in a scope, and return the gate of what remains."""
        if not self.scope(root) & scope:
            return root
        scopes = self._scopes
        remainders: dict[int, int] = {}
        stack = [root]
        while stack:
            gate = stack.pop()
            definition = self.gates[gate]
            if definition[0] == ATOM:
                _, position, allowed = definition
                remainders[gate] = YES if allowed >> states[position] & 1 else NO
            elif gate not in remainders:
                low, high, children = definition
                self.work += len(children) + _WORK_PER_GATE
                waiting = [child for child in children if scopes[child] & scope and child not in remainders]
                if waiting:
                    stack += [gate, *waiting]
                else:
                    remainders[gate] = self.between(low, high, [remainders.get(child, child) for child in children])
        return remainders[root]

    def _atom(self, position: int, states: int) -> int:
        if not states:
            return NO
        if states == self._all_states(position):
            return YES
        return self._gate((ATOM, position, states))

    def _negation(self, gate: int) -> int:
        definition = self.gates[gate]
        if definition[0] == ATOM:
            _, position, states = definition
            return self._atom(position, self._all_states(position) ^ states)
        _, high, children = definition
        if high == 0 and len(children) == 1:  # a negation itself
            return children[0]
        return self._gate((0, 0, (gate,)))

    def _gate(self, gate: Gate) -> int:
        number = self._number_of.setdefault(gate, len(self.gates))
        if number == len(self.gates):
            self.gates.append(gate)
        return number

    def _all_states(self, position: int) -> int:
        return (1 << int(self.schema.state_counts[position])) - 1

    def _variable(self, name: str) -> tuple[int, Discrete]:
        position = self.schema.find(name)
        variable = self.schema.variables[position]
        if not isinstance(variable, Discrete):
            raise InputError(
                f"{name} is not discrete, so it cannot be in a formula. It can be among the conditions given."
            )
        return position, variable
