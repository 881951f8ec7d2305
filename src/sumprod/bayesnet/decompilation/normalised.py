"""A circuit as decompilation sees it, locally normalised: each sum unit is a distribution over its branches."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, log, log_sum
from sumprod.bayesnet.compilation.sites import ROUNDING
from sumprod.circuit import Circuit
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, SUM
from sumprod.leaves import Indicator


class Branch(NamedTuple):
    """A child of a node, and for each unit of the node the child's unit that it reads."""

    child: int
    units: Integers


class NormalisedCircuit:
    """The branches and the normalised weights of all nodes, whether they are sums or dense sums.

    Weights that are normalised already keep every bit.
    """

    def __init__(self, circuit: Circuit) -> None:
        self.graph = circuit.graph
        self._parameters = circuit.parameters
        self._log_masses: dict[int, Floats] = {}  # of the nodes whose units are not distributions already
        if circuit.evaluator.is_normalised:
            return
        arrays = self.graph.arrays
        for node in np.flatnonzero(arrays.variable == NONE).tolist():
            if arrays.kind[node] == INPUT:
                self._log_masses[node] = log(self._block(node)[:, 0])
            elif not self._is_normalised(node):
                logs = self._branch_logs(node)
                self._log_masses[node] = logs.sum(axis=1) if arrays.kind[node] == PRODUCT else log_sum(logs, axis=1)

    def branches(self, node: int) -> list[Branch]:
        """Return the branches of a sum, or the factors of a product."""
        graph = self.graph
        arrays = graph.arrays
        if arrays.kind[node] == DENSE:
            (child,) = graph.children(node)
            return [Branch(child, np.broadcast_to(unit, arrays.width[node])) for unit in range(arrays.width[child])]
        if arrays.width[node] == 1:  # the usual case in a learned circuit, and much faster without the maps
            edges = slice(arrays.edge_start[node], arrays.edge_start[node + 1])
            return list(map(Branch, graph.children(node), arrays.edge_offset[edges, None].astype(np.int32)))
        units = [graph.child_units(edge).astype(np.int32) for edge in graph.edges(node)]
        return list(map(Branch, graph.children(node), units))

    def weights(self, node: int) -> tuple[Floats, Integers]:
        """Return rows of a sum's weights, and the row of each unit. A unit without mass gets equal weights."""
        arrays = self.graph.arrays
        if node not in self._log_masses:
            return self._block(node), self.graph.mapped(arrays.row_map[node], arrays.width[node])
        logs = self._branch_logs(node)
        logs[self._log_masses[node] == -np.inf] = 0.0
        return np.exp(logs - log_sum(logs, axis=1)[:, None]), np.arange(len(logs))

    def first_state(self, node: int) -> int | None:
        """Return the state that the first unit of a node indicates, or None if the node is no indicator."""
        number = self.graph.arrays.family[node]
        family = None if number == NONE else self.graph.families[number]
        return family.first if isinstance(family, Indicator) else None

    def leaf_rows(self, node: int) -> Floats:
        """Return the distribution of each unit of an input node over a discrete variable."""
        first = self.first_state(node)
        if first is None:
            return self._block(node)
        arrays = self.graph.arrays
        return np.eye(arrays.width[node], self.graph.schema.state_counts[arrays.variable[node]], first)

    def _block(self, node: int) -> Floats:
        return self.graph.block_of(node, self._parameters)

    def _is_normalised(self, node: int) -> bool:
        arrays = self.graph.arrays
        if any(child in self._log_masses for child in self.graph.children(node)):
            return False
        if arrays.block[node] == NONE:
            return bool(arrays.kind[node] == PRODUCT)
        return bool(np.abs(self._block(node).sum(axis=1) - 1).max() <= ROUNDING)

    def _branch_logs(self, node: int) -> Floats:
        """Return the log of the weighted mass of each branch, as units by branches."""
        columns = [
            self._log_masses[child][units] if child in self._log_masses else np.zeros(len(units))
            for child, units in self.branches(node)
        ]
        logs = np.column_stack(columns)
        kind = self.graph.arrays.kind[node]
        if kind == PRODUCT:
            return logs
        return logs + log(self.graph.sum_weights(node, self._parameters) if kind == SUM else self._block(node))
