"""A circuit's single sum and leaf units, with the products contracted away, for reading sums as latent variables."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.decompilation.normalised import NormalisedCircuit
from sumprod.circuit import Circuit
from sumprod.errors import LimitError
from sumprod.graph.graph import DENSE, INPUT, PRODUCT

MAX_EDGES = 5_000_000

_Heads = tuple[int, ...]  # the sum and leaf units that one unit of the circuit multiplies


class _Fan(NamedTuple):
    """Sum units with the same branches, as all those of a dense sum have."""

    units: list[int]
    branches: list[_Heads]


class Fork(NamedTuple):
    """Sum units with the same branches, and for each branch that leads on towards some targets, the next unit."""

    sums: list[int]
    next_unit: dict[int, int]


class Choices:
    """The sum and leaf units that the root reaches, numbered children first.

    With `terminal_sums_are_leaves`, a sum over the indicators of one variable is a leaf of that variable.
    """

    def __init__(self, circuit: Circuit, terminal_sums_are_leaves: bool) -> None:
        graph = circuit.graph
        edges = graph.arrays.width[graph.edge_parent].sum(dtype=float)
        if edges > MAX_EDGES:
            raise LimitError(
                f"The circuit has {edges:,.0f} edges, with one for each unit of a dense sum, and the limit for methods "
                f"with latents is {MAX_EDGES:,}. A compiled network of any size decompiles by the method 'tables'."
            )
        self.rows: list[Floats] = []  # by unit: a sum's weights, or a discrete leaf's distribution
        self.scope: list[int] = []  # by unit
        self.depth: dict[int, int] = {}  # by unit that is reached: the most sums on a path from the root
        self._circuit = NormalisedCircuit(circuit)
        self._terminal_sums_are_leaves = terminal_sums_are_leaves
        self._fans: list[_Fan] = []
        self._readers: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by unit: a fan, and a branch of it
        self._indicator_of: dict[tuple[int, int], int] = {}  # by scope and state, however many nodes repeat it
        self._indicator_heads: set[_Heads] = set()

        heads: list[list[_Heads]] = []  # by node and unit
        for node in range(len(graph)):
            heads.append(self._heads(node, heads))
        self._descend_from(heads[-1][0])

        from_the_top = sorted(self.depth, key=lambda unit: (self.depth[unit], unit))
        sums = {unit for fan in self._fans for unit in fan.units}
        self.sums = [unit for unit in from_the_top if unit in sums]
        self.leaves: list[list[int]] = [[] for _ in circuit.variables]  # by variable
        for unit in from_the_top:
            if unit not in sums:
                self.leaves[self.scope[unit].bit_length() - 1].append(unit)

    def forks_above(self, targets: list[int]) -> tuple[int, list[Fork]]:
        """Return the topmost unit on the way to some units of one scope, and the sums on that way, children first."""
        next_units: dict[int, dict[int, int]] = {}  # by fan and branch
        on_the_way = list(targets)
        for unit in on_the_way:
            for fan, branch in self._readers[unit]:
                if fan not in next_units:
                    next_units[fan] = {}
                    on_the_way += self._fans[fan].units
                next_units[fan][branch] = unit
        top = next(unit for unit in on_the_way if self.depth[unit] == 0)
        return top, [Fork(self._fans[fan].units, next_units[fan]) for fan in sorted(next_units)]

    def _descend_from(self, top: _Heads) -> None:
        """Find the depth and the readers of each unit that the root reaches, and drop the other sums."""
        self.depth.update(dict.fromkeys(top, 0))
        for number, fan in reversed(list(enumerate(self._fans))):
            fan.units[:] = [unit for unit in fan.units if unit in self.depth]
            if not fan.units:
                continue
            depth_below = max(self.depth[unit] for unit in fan.units) + 1
            for branch, heads in enumerate(fan.branches):
                for head in heads:
                    self._readers[head].append((number, branch))
                    self.depth[head] = max(self.depth.get(head, 0), depth_below)

    def _heads(self, node: int, earlier: list[list[_Heads]]) -> list[_Heads]:
        """Add the units of a node, and return the heads of each."""
        graph = self._circuit.graph
        kind = graph.arrays.kind[node]
        scope = graph.scopes[node]
        if not scope:
            return [()] * graph.arrays.width[node]
        if kind == INPUT:
            return [(unit,) for unit in self._add_leaves(node)]

        distinct_units = 1 if kind == DENSE else graph.arrays.width[node]  # all those of a dense sum read the same
        by_branch = (
            [earlier[child][unit] for unit in units[:distinct_units].tolist()]
            for child, units in self._circuit.branches(node)
        )
        by_unit = zip(*by_branch, strict=True)
        if kind == PRODUCT:
            return [tuple(head for heads in factors for head in heads) for factors in by_unit]
        rows, row_of = self._circuit.weights(node)
        weights_by_fan = rows[row_of.reshape(distinct_units, -1)]
        fans = zip(weights_by_fan, by_unit, strict=True)
        return [(unit,) for weights, branches in fans for unit in self._add_sums(weights, branches, scope)]

    def _add_sums(self, weights: Floats, branches: tuple[_Heads, ...], scope: int) -> list[int]:
        """Add a sum unit for each row of weights, all over the same branches."""
        if self._terminal_sums_are_leaves and self._indicator_heads.issuperset(branches):
            distributions = weights @ [self.rows[indicator] for (indicator,) in branches]
            return [self._add(row, scope) for row in distributions]
        units = [self._add(row, scope) for row in weights]
        self._fans.append(_Fan(list(units), list(branches)))
        return units

    def _add_leaves(self, node: int) -> list[int]:
        """Add the units of a leaf and return their numbers. All indicators of one state become one unit."""
        graph = self._circuit.graph
        scope = graph.scopes[node]
        is_discrete = graph.schema.state_counts[graph.arrays.variable[node]] > 0
        rows = self._circuit.leaf_rows(node) if is_discrete else np.empty((graph.arrays.width[node], 0))
        first_state = self._circuit.first_state(node)
        if first_state is None:
            return [self._add(row, scope) for row in rows]
        units = []
        for state, row in enumerate(rows, first_state):
            if (scope, state) not in self._indicator_of:
                self._indicator_of[scope, state] = self._add(row, scope)
            units.append(self._indicator_of[scope, state])
        self._indicator_heads.update((unit,) for unit in units)
        return units

    def _add(self, row: Floats, scope: int) -> int:
        self.rows.append(row)
        self.scope.append(scope)
        return len(self.rows) - 1
