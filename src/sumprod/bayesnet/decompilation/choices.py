"""A circuit's single units, with the products contracted away."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.decompilation.units import Units
from sumprod.circuit import Circuit
from sumprod.errors import LimitError
from sumprod.graph.graph import DENSE, INPUT, PRODUCT

MAX_EDGES = 5_000_000

_Heads = tuple[int, ...]  # the sums and leaves that one unit multiplies


class _Fan(NamedTuple):
    """Sum units with the same branches, as all those of a dense sum have."""

    units: list[int]
    branches: list[_Heads]


class Choices:
    """The sum and leaf units that the root reaches, numbered children first."""

    def __init__(self, circuit: Circuit, terminal_sums_are_leaves: bool) -> None:
        graph = circuit.graph
        if (edges := graph.arrays.width[graph.edge_parent].sum(dtype=float)) > MAX_EDGES:
            raise LimitError(
                f"The circuit has {edges:,.0f} edges, with one for each unit of a dense sum, and the limit for methods "
                f"with latents is {MAX_EDGES:,}. A compiled network of any size decompiles by the method 'tables'."
            )
        self.rows: list[Floats] = []  # by unit: a sum's weights, or a discrete leaf's distribution
        self.scope: list[int] = []
        self._fans: list[_Fan] = []
        self._indicators: dict[tuple[int, int], int] = {}  # each is one unit, however many nodes repeat it
        self._top = self._read(Units(circuit), terminal_sums_are_leaves)

        self.depth = dict.fromkeys(self._top, 0)  # the most sums on a path from the root
        self._above: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for fan, (units, branches) in reversed(list(enumerate(self._fans))):
            units[:] = filter(self.depth.__contains__, units)
            below = max(map(self.depth.__getitem__, units), default=0) + 1
            for branch, heads in enumerate(branches if units else ()):
                for head in heads:
                    self._above[head].append((fan, branch))
                    self.depth[head] = max(self.depth.get(head, 0), below)
        reached = sorted(self.depth, key=lambda unit: (self.depth[unit], unit))
        sums = {unit for fan in self._fans for unit in fan.units}
        self.sums = [unit for unit in reached if unit in sums]
        self.leaves: list[list[int]] = [[] for _ in circuit.variables]
        for unit in reached:
            if unit not in sums:
                self.leaves[self.scope[unit].bit_length() - 1].append(unit)

    def routes(self, targets: list[int]) -> tuple[int, list[tuple[list[int], dict[int, int]]]]:
        """Return the topmost unit on the way to some units of one scope, and the sums on that way, children first.

        Sums with the same branches come together, with the unit at which each branch continues the way.
        """
        routes: dict[int, dict[int, int]] = {}
        pending = list(targets)
        for unit in pending:
            for fan, branch in self._above[unit]:
                if fan not in routes:
                    routes[fan] = {}
                    pending += self._fans[fan].units
                routes[fan][branch] = unit
        top = next(unit for unit in pending if not self.depth[unit])
        return top, [(self._fans[fan].units, routes[fan]) for fan in sorted(routes)]

    def _read(self, units: Units, terminal_sums_are_leaves: bool) -> _Heads:
        graph, a = units.graph, units.graph.arrays
        heads: list[list[_Heads]] = []  # by node and unit
        indicators: set[_Heads] = set()
        for node, scope in enumerate(graph.scopes):
            if not scope:
                heads.append([()] * a.width[node])
            elif a.kind[node] == INPUT:
                heads.append([(unit,) for unit in self._leaves(units, node)])
                indicators.update(heads[-1] if units.first_state(node) is not None else ())
            else:
                is_dense = a.kind[node] == DENSE
                count = 1 if is_dense else None
                columns = ([heads[child][u] for u in own[:count].tolist()] for child, own in units.branches(node))
                read = zip(*columns, strict=True)
                if a.kind[node] == PRODUCT:
                    heads.append([tuple(head for part in parts for head in part) for parts in read])
                    continue
                rows, row_of = units.weights(node)
                heads.append([])
                for weights, branches in zip(rows[row_of[None] if is_dense else row_of[:, None]], read, strict=True):
                    if terminal_sums_are_leaves and indicators.issuperset(branches):
                        added = [self._add(row, scope) for row in weights @ [self.rows[head] for (head,) in branches]]
                    else:
                        added = [self._add(row, scope) for row in weights]
                        self._fans.append(_Fan(added, list(branches)))
                    heads[-1] += zip(added)
        return heads[-1][0]

    def _leaves(self, units: Units, node: int) -> list[int]:
        graph, scope, first = units.graph, units.graph.scopes[node], units.first_state(node)
        is_discrete = graph.schema.state_counts[graph.arrays.variable[node]] > 0
        rows = units.leaf_rows(node) if is_discrete else np.empty((graph.arrays.width[node], 0))
        if first is None:
            return [self._add(row, scope) for row in rows]
        for state, row in enumerate(rows, first):
            if (scope, state) not in self._indicators:
                self._indicators[scope, state] = self._add(row, scope)
        return [self._indicators[scope, first + unit] for unit in range(len(rows))]

    def _add(self, row: Floats, scope: int) -> int:
        self.rows.append(row)
        self.scope.append(scope)
        return len(self.rows) - 1
