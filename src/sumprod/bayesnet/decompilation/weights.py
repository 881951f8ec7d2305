"""Algorithm 1 of Papantonis and Belle (2023), in polynomial time and for any number of states.

Property 1: each sum has one branch for each state of a variable, marked by that state's indicator. Property 2: all
paths to the sums of a variable meet the same variables, which is to say that those sums all have one scope. The
variables then form a tree, and each sum unit holds its variable's distribution given the path to it.

For a target, its units are put in classes of equal weights. One variable up, a unit's signature is the classes that
its branches lead to. That variable is a parent exactly when some signature is not constant, and equal signatures form
the next classes. This compares all pairs of induced trees at once.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.bayesnet.decompilation.classes import check_table_size, close_rows, equal_rows
from sumprod.bayesnet.decompilation.units import Units
from sumprod.circuit import Circuit
from sumprod.errors import LimitError, StructureError
from sumprod.graph.graph import INPUT, NONE, PRODUCT, ScopeKey, scope_key

MAX_EDGES = 1_000_000_000  # each takes about 11 bytes

# The sums and leaves that a branch multiplies, by scope, each with the unit of it that each unit of the sum reads.
_Heads = dict[int, tuple[int, Integers]]


class _Level(NamedTuple):
    """All the units of one variable."""

    rows: Floats  # their distinct rows of weights, by state
    row_of: Integers  # by unit
    above: int  # the variable whose branches lead here, or NONE for the root
    arrivals: Integers  # the unit that each of its units leads to, by state


def read_weights(circuit: Circuit, tolerance: float) -> Iterator[tuple[str, tuple[str, ...], Floats]]:
    """Yield each variable's name, its parents and its table."""
    if circuit.graph.size > MAX_EDGES:
        raise LimitError(
            f"The circuit has a size of {circuit.graph.size:.2g}, and the limit for the method 'weights' is "
            f"{MAX_EDGES:.0e}. For a compiled network, the method 'tables' has none."
        )
    names, levels = circuit.schema.names, _Levels(circuit).levels
    for name, level in zip(names, levels, strict=True):
        row_classes, typical = close_rows(level.rows, tolerance)
        rows, found = level.rows[typical], []
        classes: Integers = row_classes.astype(np.int32)[level.row_of]
        while classes.min() < classes.max():
            signatures = classes[level.arrivals]
            if (signatures == signatures[:, :1]).all():
                classes = signatures[:, 0]
            else:
                classes, typical = equal_rows(signatures)
                found.append((names[level.above], signatures[typical]))
            level = levels[level.above]
        check_table_size(name, [*(signatures.shape[1] for _, signatures in found), rows.shape[1]])
        index = classes[0]
        for _, signatures in reversed(found):
            index = signatures[index]
        yield name, tuple(parent for parent, _ in reversed(found)), rows[index]


def _numbered(scopes: list[int], variables: int) -> list[int]:
    """Return a number for each scope: NONE if it is empty, the position of its one variable, or else a larger one."""
    numbers: dict[ScopeKey, int] = {}
    keys = map(scope_key, scopes)
    return [key[1] - 1 if key[0] < 2 else numbers.setdefault(key, variables + len(numbers)) for key in keys]


def _refusal(problem: str) -> StructureError:
    return StructureError(f"{problem}. The methods 'zhao', 'peharz' and 'butz' still apply; they add latent variables.")


class _Levels:
    """Checks both properties, and sorts the units by variable. A node over one variable counts as a leaf."""

    def __init__(self, circuit: Circuit) -> None:
        self.graph, self.sizes = circuit.graph, circuit.schema.state_counts.tolist()
        if 0 in self.sizes:
            raise _refusal(f"{circuit.schema.names[self.sizes.index(0)]} is not discrete, so it has no table")
        self.units, self._scopes = Units(circuit), _numbered(self.graph.scopes, len(self.sizes))
        self._reads: dict[int, list[tuple[int, Integers]]] = {}
        self._leaf_rows: dict[int, Floats] = {}
        self._branches: dict[int, list[_Heads]] = {}  # by sum
        candidates: dict[int, dict[int, Integers]] = {}  # by sum: the variables it could represent, and their states
        shared: dict[int, set[int]] = {}  # by scope: the variables that all its sums could represent
        for node, scope in enumerate(self._scopes):
            if 0 <= scope < len(self.sizes):
                self._leaf_rows[node] = self._distributions(node)
            elif scope != NONE and not self._is_product(node):
                self._branches[node] = [self._heads(*branch) for branch in self.units.branches(node)]
                self._reads.clear()
                own = candidates[node] = self._represented(node)
                shared[scope] = shared.get(scope, set(own)) & set(own) or set(own)
        # A sum with the indicators of two variables stands for the one that the other sums of its scope stand for.
        self._variable = {n: min(shared[self._scopes[n]] & set(own) or own) for n, own in candidates.items()}
        self._states = {node: candidates[node][variable] for node, variable in self._variable.items()}
        for node, variable in self._variable.items():
            for heads in self._branches[node]:
                del heads[variable]
        self._top = self._heads(self.graph.root, np.zeros(1, np.int32))
        self._nodes = self._nodes_by_variable()
        self._first_unit: dict[int, int] = {}
        for nodes in self._nodes:
            self._first_unit |= zip(nodes, starts_of(self.graph.arrays.width[nodes]).tolist(), strict=False)
        arrivals = dict(self._arrivals())
        self.levels = [_Level(*self._weights(nodes), *arrivals[self._scopes[nodes[0]]]) for nodes in self._nodes]

    def _is_product(self, node: int) -> bool:
        """Return whether a node chooses nothing, which is also true of a sum with one branch."""
        a = self.graph.arrays
        if a.kind[node] in (INPUT, PRODUCT):
            return bool(a.kind[node] == PRODUCT)
        return (len(self.graph.edges(node)) if a.block[node] == NONE else a.block_columns[a.block[node]]) == 1

    def _heads(self, node: int, units: Integers) -> _Heads:
        heads, pending = {}, [(node, units)]
        while pending:
            node, units = pending.pop()
            if self._is_product(node):
                if node not in self._reads:
                    self._reads[node] = self.units.branches(node)
                pending += [(child, read[units]) for child, read in self._reads[node] if self.graph.scopes[child]]
            else:
                heads[self._scopes[node]] = node, units
        return heads

    def _distributions(self, node: int) -> Floats:
        if self.graph.arrays.kind[node] == INPUT:
            return self.units.leaf_rows(node)
        parts = (self._leaf_rows[child][read] for child, read in self.units.branches(node) if self.graph.scopes[child])
        if self._is_product(node):
            return next(parts)
        rows, row_of = self.units.weights(node)
        return sum((rows[row_of, branch, None] * part for branch, part in enumerate(parts)), np.zeros(1))

    def _represented(self, node: int) -> dict[int, Integers]:
        """Return the variables whose states tell the branches of a sum apart, each with units by branches of states."""
        branches, found = self._branches[node], {}
        for variable in branches[0]:
            firsts = [self.units.first_state(heads[variable][0]) if variable in heads else None for heads in branches]
            if None not in firsts and len(branches) == self.sizes[variable]:
                states = np.column_stack([heads[variable][1] for heads in branches]) + np.array(firsts, np.int32)
                states = states[:1] if (states == states[0]).all() else states
                if (np.sort(states) == np.arange(len(branches))).all():
                    found[variable] = states
        if not found:
            raise _refusal(
                f"The {self.graph.describe(node)} breaks Property 1: it does not have one branch for each state of a "
                "variable, marked by that state's indicator"
            )
        return found

    def _nodes_by_variable(self) -> list[list[int]]:
        scopes, nodes = self._scopes, defaultdict[int, list[int]](list)
        branches = [self._top, *(heads for own in self._branches.values() for heads in own)]
        for node in sorted({node for heads in branches for node, _ in heads.values()}):
            variable = self._variable.get(node, scopes[node])
            nodes[variable].append(node)
            if scopes[node] != scopes[first := nodes[variable][0]]:
                raise _refusal(
                    f"The {self.graph.describe(node)} breaks Property 2: it gives the distribution of "
                    f"{self.graph.schema.names[variable]}, as the {self.graph.describe(first)} does, but the paths to "
                    "them meet different variables"
                )
        return [nodes[variable] for variable in range(len(self.sizes))]

    def _by_state(self, node: int, by_branch: np.ndarray) -> np.ndarray:
        states = self._states[node]
        if len(states) == 1:
            return by_branch[:, np.argsort(states[0])]
        return np.take_along_axis(by_branch, np.argsort(states), axis=1)

    def _weights(self, nodes: list[int]) -> tuple[Floats, Integers]:
        blocks, rows_of, count = [], [], 0
        for node in nodes:
            if node in self._leaf_rows:
                rows, row_of = self._leaf_rows[node], np.arange(self.graph.arrays.width[node])
            else:
                rows, row_of = self.units.weights(node)
                if len(self._states[node]) > 1:
                    rows, row_of = rows[row_of], np.arange(len(row_of))
                rows = self._by_state(node, rows)
            blocks.append(rows)
            rows_of.append(row_of + count)
            count += len(rows)
        return np.concatenate(blocks), np.concatenate(rows_of)

    def _arrivals(self) -> Iterator[tuple[int, tuple[int, Integers]]]:
        """Yield each scope with the variable above it, and the unit that each branch of that variable arrives at."""

        def numbered(branches: list[_Heads], scope: int) -> Integers:
            heads = [heads.pop(scope) for heads in branches]
            return np.column_stack([units + self._first_unit[node] for node, units in heads])

        for scope in list(self._top):
            yield scope, (NONE, numbered([self._top], scope))
        for variable, nodes in enumerate(self._nodes):
            for scope in list(self._branches.get(nodes[0], [{}])[0]):
                parts = [self._by_state(node, numbered(self._branches[node], scope)) for node in nodes]
                yield scope, (variable, np.concatenate(parts))
