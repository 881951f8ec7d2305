"""Removing the nodes and edges that a circuit's value does not need."""

from collections.abc import Callable, Hashable
from itertools import compress, pairwise

import numpy as np

from sumprod.algebra.operands import require_circuits
from sumprod.arrays import Floats, starts_of
from sumprod.circuit import Circuit
from sumprod.engine.impossible import zero_everywhere
from sumprod.graph.assembler import View
from sumprod.graph.editing import IncludedCopier, Writer
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, Graph
from sumprod.graph.units import log_masses
from sumprod.leaves import Indicator

# A product of weights outside these might lose digits.
_LEAST_WEIGHT = 1e-300
_GREATEST_WEIGHT = 1e300


def simplify(circuit: Circuit) -> Circuit:
    """Return a circuit with the same value everywhere, and no more edges.

    Branches that are zero go, constants are multiplied out, equal nodes become one, and a single unit that only one
    parent of its own kind reads is merged into it.

    >>> import sumprod as sp
    >>> coin = sp.Binary("coin")
    >>> simplify(sp.Circuit(sp.Sum([sp.Bernoulli(coin, p) for p in (0.3, 0.3, 0.9)], [0.5, 0.5, 0])))
    <Circuit: 1 variables, 1 nodes, 2 parameters>
    """
    require_circuits(circuit)
    return circuit.with_graph(*_Simplifier(circuit.graph, circuit.parameters).run())


def _first_equal_leaves(graph: Graph, parameters: Floats) -> list[int]:
    """Return for each leaf of a variable the first that equals it, and NONE for all other nodes."""
    arrays = graph.arrays
    firsts = np.full(len(graph), NONE)
    for position, family, nodes in graph.leaf_groups:
        if position == NONE:
            continue
        if isinstance(family, Indicator):
            keys = arrays.width[nodes].tolist()
        else:
            starts = arrays.block_start[arrays.block[nodes]].tolist()
            stops = arrays.block_start[arrays.block[nodes] + 1].tolist()
            keys = [parameters[start:stop].tobytes() for start, stop in zip(starts, stops, strict=True)]
        first_with: dict[Hashable, int] = {}
        firsts[nodes] = list(map(first_with.setdefault, keys, nodes.tolist()))
    return firsts.tolist()


class _Simplifier:
    """Copies a graph from the leaves up. A node's copy is NONE where all its units are zero."""

    def __init__(self, graph: Graph, parameters: Floats) -> None:
        self.graph = graph
        self.parameters = parameters
        self.writer = Writer(graph.schema)
        self.copier = IncludedCopier(graph, parameters, self.writer)  # first, so its nodes keep their numbers
        self.copies = _first_equal_leaves(graph, parameters)
        self.parent_counts = np.bincount(graph.arrays.edge_child, minlength=len(graph)).tolist()
        self.made: dict[Hashable, int] = {}  # the new nodes, by what they compute
        self.constant_logs = self._logs_of_constants()  # by old node without variables
        self.factors: dict[int, list[View]] = {}  # by old product of one unit, which its only parent may take over
        self.terms: dict[int, dict[View, float]] = {}  # the same for sums

    def run(self) -> tuple[Graph, Floats]:
        for node in np.flatnonzero(self.graph.arrays.variable == NONE).tolist():
            self.copies[node] = self._copy(node)
        if self.copies[-1] == NONE:
            raise zero_everywhere()
        return self.writer.below(self.copies[-1])

    def _logs_of_constants(self) -> dict[int, Floats]:
        is_constant = np.array([not scope for scope in self.graph.scopes])
        logs = log_masses(self.graph, self.parameters, is_constant)
        bounds = pairwise(starts_of(self.graph.arrays.width[is_constant]).tolist())
        nodes = np.flatnonzero(is_constant).tolist()
        return {node: logs[start:stop] for node, (start, stop) in zip(nodes, bounds, strict=True)}

    def _copy(self, node: int) -> int:
        if node in self.constant_logs:
            return self._constants(node)
        kind = self.graph.arrays.kind[node]
        if kind == DENSE:
            return self._dense(node)
        if kind == PRODUCT:
            return self._product(node)
        return self._single_sum(node) if self.graph.arrays.width[node] == 1 else self._vector_sum(node)

    def _weights_key(self, node: int) -> bytes:
        return b"" if self.graph.arrays.block[node] == NONE else self.copier.matrix(node).tobytes()

    def _once(self, key: Hashable, make: Callable[[], int]) -> int:
        """Return the node that computes what a key describes, and make it only if there is none yet."""
        if key not in self.made:
            self.made[key] = make()
        return self.made[key]

    def _constants(self, node: int) -> int:
        logs = self.constant_logs[node]
        if (logs == -np.inf).all():
            return NONE
        if self.graph.arrays.kind[node] == INPUT:
            return self._once(logs.tobytes(), lambda: self.copier.copy(node, ()))
        return self._once(logs.tobytes(), lambda: self.writer.exponentials(logs))

    def _dense(self, node: int) -> int:
        (child,) = self.graph.children(node)
        if self.copies[child] == NONE:
            return NONE
        return self._once((self.copies[child], self._weights_key(node)), lambda: self.copier.copy(node, self.copies))

    def _product(self, node: int) -> int:
        """Return the copy of a product, or NONE if a factor is zero.

        Factors of 1 are dropped, and a product of one unit takes over the factors of a product that only it reads.
        """
        is_single = self.graph.arrays.width[node] == 1
        factors: list[View] = []
        for view in self.copier.views(node):
            logs = self.constant_logs.get(view.node)
            reads_zero = is_single and logs is not None and logs[view.offset] == -np.inf
            if self.copies[view.node] == NONE or reads_zero:
                return NONE
            if is_single and view.node in self.factors:
                factors += self.factors.pop(view.node)
            elif logs is None or logs.any():  # a constant 1 is dropped
                factors.append(View(self.copies[view.node], view.axes, view.offset))
        if is_single and self.parent_counts[node] == 1:
            self.factors[node] = factors
        return self._once((PRODUCT, *sorted(factors)), lambda: self.writer.joined(factors))

    def _single_sum(self, node: int) -> int:
        """Return the copy of a sum of one unit, or NONE if it is zero. Equal terms are merged, and zero ones go."""
        terms: dict[View, float] = {}
        old_weights = self.graph.sum_weights(node, self.parameters)[0].tolist()
        for view, old_weight in zip(self.copier.views(node), old_weights, strict=True):
            if old_weight and self.copies[view.node] != NONE:
                for term, weight in self._terms_of_child(view, old_weight).items():
                    terms[term] = terms.get(term, 0.0) + weight
        if self.parent_counts[node] == 1:
            self.terms[node] = terms
        weights = list(terms.values())
        if not weights:
            return NONE
        if weights == [1.0]:
            return self.writer.joined(list(terms))
        is_unweighted = self.graph.arrays.block[node] == NONE and set(weights) == {1.0}
        return self._once(
            frozenset(terms.items()), lambda: self.writer.sum(list(terms), None if is_unweighted else weights)
        )

    def _terms_of_child(self, view: View, weight: float) -> dict[View, float]:
        """Return a weighted child as terms: its own if it is a sum that can be merged, and otherwise itself."""
        merged = {term: weight * inner for term, inner in self.terms.pop(view.node, {}).items()}
        if merged and min(merged.values()) > _LEAST_WEIGHT and max(merged.values()) < _GREATEST_WEIGHT:
            return merged
        return {View(self.copies[view.node], (), view.offset): weight}

    def _vector_sum(self, node: int) -> int:
        """Return the copy of a sum of several units without the terms that are zero in all, or NONE if none stays."""
        views = self.copier.views(node, self.copies)
        is_weighted = self.graph.arrays.block[node] != NONE
        is_kept = np.array([view.node != NONE for view in views])
        if is_weighted:
            is_kept &= self.copier.matrix(node).any(axis=0)
        if not is_kept.any():
            return NONE
        rows = self.copier.rows(node)
        weights = self.copier.matrix(node)[:, is_kept] if is_weighted and not is_kept.all() else self.copier.block(node)
        terms = list(compress(views, is_kept))
        return self._once((*views, rows, self._weights_key(node)), lambda: self.writer.sum(terms, weights, rows))
