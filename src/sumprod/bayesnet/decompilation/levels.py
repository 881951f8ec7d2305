"""Checking the two properties of Papantonis and Belle (2023), and sorting a circuit's units by variable.

Property 1: each sum has one branch for each state of a variable, marked by that state's indicator. The sum *represents*
that variable. Property 2: all paths to the sums of a variable meet the same variables, which is to say that those sums
all have one scope. A node over one variable counts as a leaf, and represents its variable too.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.bayesnet.decompilation.normalised import Branch, NormalisedCircuit
from sumprod.circuit import Circuit
from sumprod.errors import StructureError
from sumprod.graph.graph import INPUT, NONE, PRODUCT, ScopeKey, scope_key

# The sums and leaves that a branch multiplies, once products are flattened, by the number of their scope.
_Heads = dict[int, Branch]


class Level(NamedTuple):
    """All the units that represent one variable."""

    rows: Floats  # rows of their weights, by state
    row_of: Integers  # by unit
    above: int  # the variable whose branches lead here, or NONE for the root
    arrivals: Integers  # by unit and state of the variable above: the unit here that its branch leads to


def levels_of(circuit: Circuit) -> list[Level]:
    """Return the level of each variable, or raise a `StructureError` that names a node which breaks a property."""
    for name, states in zip(circuit.schema.names, circuit.schema.state_counts, strict=True):
        if not states:
            raise _refusal(f"{name} is not discrete, so it has no table")
    return _Sorter(circuit).levels()


def _refusal(problem: str) -> StructureError:
    return StructureError(f"{problem}. The methods 'zhao', 'peharz' and 'butz' still apply; they add latent variables.")


def _scope_numbers(scopes: list[int], variable_count: int) -> list[int]:
    """Return a number for each scope: NONE if it is empty, the position of its one variable, or else a larger one."""
    larger: dict[ScopeKey, int] = {}
    numbers = []
    for scope in scopes:
        if scope.bit_count() < 2:
            numbers.append(scope.bit_length() - 1)
        else:
            numbers.append(larger.setdefault(scope_key(scope), variable_count + len(larger)))
    return numbers


class _Sorter:
    """Finds the variable that each sum represents, and then collects the units of each variable."""

    def __init__(self, circuit: Circuit) -> None:
        self._graph = circuit.graph
        self._circuit = NormalisedCircuit(circuit)
        self._sizes: list[int] = circuit.schema.state_counts.tolist()
        self._scopes = _scope_numbers(self._graph.scopes, len(self._sizes))  # by node
        self._leaf_rows: dict[int, Floats] = {}  # by node over one variable
        self._branches: dict[int, list[_Heads]] = {}  # by sum over several
        self._variable: dict[int, int] = {}  # by such a sum: the one that it represents
        self._states: dict[int, Integers] = {}  # and the state that each branch marks, in one row or in one by unit

        candidates = {}
        for node, scope in enumerate(self._scopes):
            if 0 <= scope < len(self._sizes):
                self._leaf_rows[node] = self._distributions(node)
            elif scope != NONE and not self._is_product(node):
                self._branches[node] = self._flattened(self._circuit.branches(node))
                candidates[node] = self._candidates(node)
        self._choose_variables(candidates)
        (self._top,) = self._flattened([Branch(self._graph.root, np.zeros(1, np.int32))])

    def levels(self) -> list[Level]:
        """Return the level of each variable. This uses up the branches, so that memory is freed on the way."""
        nodes_by_variable = self._nodes_by_variable()
        arrivals = dict(self._arrivals(nodes_by_variable))
        return [Level(*self._weights(nodes), *arrivals[self._scopes[nodes[0]]]) for nodes in nodes_by_variable]

    def _is_product(self, node: int) -> bool:
        """Return whether a node chooses nothing, which is also true of a sum with one branch."""
        arrays = self._graph.arrays
        if arrays.kind[node] in (INPUT, PRODUCT):
            return bool(arrays.kind[node] == PRODUCT)
        if arrays.block[node] == NONE:
            return len(self._graph.edges(node)) == 1
        return bool(arrays.block_columns[arrays.block[node]] == 1)

    def _without_constants(self, node: int) -> list[Branch]:
        return [branch for branch in self._circuit.branches(node) if self._scopes[branch.child] != NONE]

    def _flattened(self, branches: list[Branch]) -> list[_Heads]:
        """Return the heads of each branch of a sum."""
        factors_of: dict[int, list[Branch]] = {}  # the branches often read one product
        flattened = []
        for branch in branches:
            heads = {}
            pending = [branch]
            while pending:
                node, units = pending.pop()
                if not self._is_product(node):
                    heads[self._scopes[node]] = Branch(node, units)
                    continue
                if node not in factors_of:
                    factors_of[node] = self._without_constants(node)
                pending += [Branch(factor.child, factor.units[units]) for factor in factors_of[node]]
            flattened.append(heads)
        return flattened

    def _distributions(self, node: int) -> Floats:
        """Return the distribution of each unit of a node over one variable."""
        if self._graph.arrays.kind[node] == INPUT:
            return self._circuit.leaf_rows(node)
        parts = (self._leaf_rows[child][units] for child, units in self._without_constants(node))
        if self._is_product(node):
            return next(parts)
        rows, row_of = self._circuit.weights(node)
        return sum((rows[row_of, branch, None] * part for branch, part in enumerate(parts)), np.zeros(1))

    def _candidates(self, node: int) -> dict[int, Integers]:
        """Return the variables whose indicators tell the branches of a sum apart, each with the states they mark."""
        branches = self._branches[node]
        candidates = {}
        for variable in branches[0]:
            if not all(variable in heads for heads in branches):
                continue
            first_states = [self._circuit.first_state(heads[variable].child) for heads in branches]
            if None in first_states or len(branches) != self._sizes[variable]:
                continue
            states = np.column_stack([heads[variable].units for heads in branches]) + np.array(first_states, np.int32)
            if (states == states[0]).all():
                states = states[:1]
            if (np.sort(states) == np.arange(len(branches))).all():
                candidates[variable] = states
        if not candidates:
            raise _refusal(
                f"The {self._graph.describe(node)} breaks Property 1: it does not have one branch for each state of a "
                "variable, marked by that state's indicator"
            )
        return candidates

    def _choose_variables(self, candidates: dict[int, dict[int, Integers]]) -> None:
        """A sum with the indicators of two variables represents the one that the other sums of its scope do."""
        common: dict[int, set[int]] = {}  # by scope
        for node, variables in candidates.items():
            scope = self._scopes[node]
            common[scope] = common.get(scope, set()).intersection(variables) or set(variables)
        for node, variables in candidates.items():
            variable = min(common[self._scopes[node]].intersection(variables) or variables)
            self._variable[node] = variable
            self._states[node] = variables[variable]
            for heads in self._branches[node]:
                del heads[variable]

    def _nodes_by_variable(self) -> list[list[int]]:
        """Return the nodes that give each variable's distribution, or raise if their scopes differ."""
        all_heads = [self._top, *(heads for branches in self._branches.values() for heads in branches)]
        nodes: dict[int, list[int]] = defaultdict(list)
        for node in sorted({head.child for heads in all_heads for head in heads.values()}):
            variable = self._variable.get(node, self._scopes[node])
            nodes[variable].append(node)
            first = nodes[variable][0]
            if self._scopes[node] != self._scopes[first]:
                raise _refusal(
                    f"The {self._graph.describe(node)} breaks Property 2: it gives the distribution of "
                    f"{self._graph.schema.names[variable]}, as the {self._graph.describe(first)} does, but the paths "
                    "to them meet different variables"
                )
        return [nodes[variable] for variable in range(len(self._sizes))]

    def _by_state(self, node: int, by_branch: np.ndarray) -> np.ndarray:
        """Return an array with a column for each branch of a sum in the order of the states that they mark."""
        states = self._states[node]
        if len(states) == 1:
            return by_branch[:, np.argsort(states[0])]
        return np.take_along_axis(by_branch, np.argsort(states), axis=1)

    def _weights(self, nodes: list[int]) -> tuple[Floats, Integers]:
        """Return the rows of weights of some nodes, by state, and the row of each of their units."""
        all_rows = []
        all_row_of = []
        row_count = 0
        for node in nodes:
            if node in self._leaf_rows:
                rows = self._leaf_rows[node]
                row_of = np.arange(self._graph.arrays.width[node])
            else:
                rows, row_of = self._circuit.weights(node)
                if len(self._states[node]) > 1:  # units that share a row may order their branches differently
                    rows = rows[row_of]
                    row_of = np.arange(len(rows))
                rows = self._by_state(node, rows)
            all_rows.append(rows)
            all_row_of.append(row_of + row_count)
            row_count += len(rows)
        return np.concatenate(all_rows), np.concatenate(all_row_of)

    def _arrivals(self, nodes_by_variable: list[list[int]]) -> Iterator[tuple[int, tuple[int, Integers]]]:
        """Yield each scope with the variable above it, and the unit that each branch of that variable arrives at."""
        first_unit: dict[int, int] = {}  # by node, among the units of its level
        for nodes in nodes_by_variable:
            first_unit |= zip(nodes, starts_of(self._graph.arrays.width[nodes]).tolist(), strict=False)

        def units_reached(branches: list[_Heads], scope: int) -> Integers:
            reached = [heads.pop(scope) for heads in branches]
            return np.column_stack([units + first_unit[node] for node, units in reached])

        for scope in list(self._top):
            yield scope, (NONE, units_reached([self._top], scope))
        for variable, nodes in enumerate(nodes_by_variable):
            if nodes[0] in self._leaf_rows:
                continue
            for scope in list(self._branches[nodes[0]][0]):
                parts = [self._by_state(node, units_reached(self._branches[node], scope)) for node in nodes]
                yield scope, (variable, np.concatenate(parts))
