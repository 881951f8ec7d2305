"""A circuit's single units, with the products contracted away."""

from collections import defaultdict

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.decompile_units import Units
from sumprod.circuit import Circuit
from sumprod.errors import LimitError
from sumprod.graph.graph import INPUT, PRODUCT

MAX_EDGES = 5_000_000

_Heads = tuple[int, ...]  # the sums and leaves that one unit multiplies


class Choices:
    """The sum and leaf units that the root reaches, numbered children first."""

    def __init__(self, circuit: Circuit, terminal_sums_are_leaves: bool) -> None:
        graph = circuit.graph
        if graph.size > MAX_EDGES:
            raise LimitError(
                f"The circuit has {graph.size:,} edges, and the limit for methods with latents is {MAX_EDGES:,}."
            )
        self.rows: list[Floats] = []  # by unit: a sum's weights, or a discrete leaf's distribution
        self.scope: list[int] = []
        self._branches: list[list[_Heads]] = []
        self._indicators: dict[tuple[int, int], int] = {}  # each is one unit, however many nodes repeat it
        self._top = self._read(Units(circuit), terminal_sums_are_leaves)

        self.depth = dict.fromkeys(self._top, 0)  # the most sums on a path from the root
        self._above: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for unit in range(len(self.rows) - 1, -1, -1):
            for branch, heads in enumerate(self._branches[unit] if unit in self.depth else ()):
                for head in heads:
                    self._above[head].append((unit, branch))
                    self.depth[head] = max(self.depth.get(head, 0), self.depth[unit] + 1)
        reached = sorted(self.depth, key=lambda unit: (self.depth[unit], unit))
        self.sums = [unit for unit in reached if self._branches[unit]]
        self.leaves: list[list[int]] = [[] for _ in circuit.variables]
        for unit in reached:
            if not self._branches[unit]:
                self.leaves[self.scope[unit].bit_length() - 1].append(unit)

    def routes(self, targets: list[int]) -> tuple[int, dict[int, dict[int, int]]]:
        """Return the topmost unit on the way to some units of one scope, and where each sum's branches continue it."""
        routes: dict[int, dict[int, int]] = {}
        pending = list(targets)
        for unit in pending:
            for parent, branch in self._above[unit]:
                if parent not in routes:
                    routes[parent] = {}
                    pending.append(parent)
                routes[parent][branch] = unit
        return next(unit for unit in pending if not self.depth[unit]), routes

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
                read = zip(*([heads[c][u] for u in own.tolist()] for c, own in units.branches(node)), strict=True)
                if a.kind[node] == PRODUCT:
                    heads.append([tuple(head for part in parts for head in part) for parts in read])
                    continue
                rows, row_of = units.weights(node)
                heads.append([])
                for weights, branches in zip(rows[row_of], read, strict=True):
                    if terminal_sums_are_leaves and indicators.issuperset(branches):
                        unit = self._add(weights @ [self.rows[head] for (head,) in branches], scope, [])
                    else:
                        unit = self._add(weights, scope, list(branches))
                    heads[-1].append((unit,))
        return heads[-1][0]

    def _leaves(self, units: Units, node: int) -> list[int]:
        graph, scope, first = units.graph, units.graph.scopes[node], units.first_state(node)
        is_discrete = graph.schema.state_counts[graph.arrays.variable[node]] > 0
        rows = units.leaf_rows(node) if is_discrete else np.empty((graph.arrays.width[node], 0))
        if first is None:
            return [self._add(row, scope, []) for row in rows]
        for state, row in enumerate(rows, first):
            if (scope, state) not in self._indicators:
                self._indicators[scope, state] = self._add(row, scope, [])
        return [self._indicators[scope, first + unit] for unit in range(len(rows))]

    def _add(self, row: Floats, scope: int, branches: list[_Heads]) -> int:
        self.rows.append(row)
        self.scope.append(scope)
        self._branches.append(branches)
        return len(self.rows) - 1
