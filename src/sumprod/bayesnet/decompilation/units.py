"""A circuit as decompilation sees it: each sum unit is a distribution over its branches."""

import numpy as np

from sumprod.arrays import Floats, Integers, log, log_sum
from sumprod.bayesnet.compilation.sites import ROUNDING
from sumprod.circuit import Circuit
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, SUM
from sumprod.leaves import Indicator


class Units:
    """The branches and the normalised weights of all nodes, whether they are sums or dense sums."""

    def __init__(self, circuit: Circuit) -> None:
        self.graph, self._parameters = circuit.graph, circuit.parameters
        a = self.graph.arrays
        self._log_masses: dict[int, Floats] = {}  # of the nodes whose units are not distributions already
        for node in () if circuit.evaluator.is_normalised else np.flatnonzero(a.variable == NONE).tolist():
            if a.kind[node] == INPUT:
                self._log_masses[node] = log(self._block(node)[:, 0])
            elif not self._is_normalised(node):
                logs = self._branch_logs(node)
                self._log_masses[node] = logs.sum(axis=1) if a.kind[node] == PRODUCT else log_sum(logs, axis=1)

    def branches(self, node: int) -> list[tuple[int, Integers]]:
        """Return the child along each branch of a sum or product, with the unit of it that each unit reads."""
        graph, a = self.graph, self.graph.arrays
        if a.kind[node] == DENSE:
            (child,) = graph.children(node)
            return [(child, np.broadcast_to(unit, a.width[node])) for unit in range(a.width[child])]
        if a.width[node] == 1:
            own = slice(a.edge_start[node], a.edge_start[node + 1])
            return list(zip(a.edge_child[own].tolist(), a.edge_offset[own, None].astype(np.int32), strict=True))
        return [(int(a.edge_child[edge]), graph.child_units(edge).astype(np.int32)) for edge in graph.edges(node)]

    def weights(self, node: int) -> tuple[Floats, Integers]:
        """Return rows of a sum's weights, and the row of each unit. A unit without mass gets equal weights."""
        a = self.graph.arrays
        if node not in self._log_masses:
            return self._block(node), self.graph.mapped(a.row_map[node], a.width[node])
        logs = self._branch_logs(node)
        logs[self._log_masses[node] == -np.inf] = 0.0
        return np.exp(logs - log_sum(logs, axis=1)[:, None]), np.arange(len(logs))

    def first_state(self, node: int) -> int | None:
        """Return the state that the first unit of a node indicates, or None if the node is no indicator."""
        family = self.graph.arrays.family[node]
        leaves = None if family == NONE else self.graph.families[family]
        return leaves.first if isinstance(leaves, Indicator) else None

    def leaf_rows(self, node: int) -> Floats:
        """Return the distribution of each unit of an input node over a discrete variable."""
        a, first = self.graph.arrays, self.first_state(node)
        if first is None:
            return self._block(node)
        return np.eye(a.width[node], self.graph.schema.state_counts[a.variable[node]], first)

    def _block(self, node: int) -> Floats:
        return self.graph.block_of(node, self._parameters)

    def _is_normalised(self, node: int) -> bool:
        a = self.graph.arrays
        if any(child in self._log_masses for child in self.graph.children(node)):
            return False
        if a.block[node] == NONE:
            return bool(a.kind[node] == PRODUCT)
        return bool(np.abs(self._block(node).sum(axis=1) - 1).max() <= ROUNDING)

    def _branch_logs(self, node: int) -> Floats:
        kind, masses = self.graph.arrays.kind[node], self._log_masses
        logs = np.column_stack(
            [masses[child][units] if child in masses else np.zeros(len(units)) for child, units in self.branches(node)]
        )
        if kind == PRODUCT:
            return logs
        return logs + log(self.graph.sum_weights(node, self._parameters) if kind == SUM else self._block(node))
