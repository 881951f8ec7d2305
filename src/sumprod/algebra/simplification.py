"""Removing the nodes and edges that a circuit's value does not need."""

from collections.abc import Callable, Hashable

import numpy as np

from sumprod.algebra.operands import require_circuits
from sumprod.arrays import Floats, starts_of
from sumprod.circuit import Circuit
from sumprod.engine.impossible import zero_everywhere
from sumprod.graph.assembler import View
from sumprod.graph.editing import IncludedCopier, Writer
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT
from sumprod.graph.units import log_masses
from sumprod.leaves import Indicator

_LEAST_WEIGHT, _GREATEST_WEIGHT = 1e-300, 1e300  # a product of weights outside these might lose digits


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
    simplifier = _Simplifier(circuit)
    for node in simplifier.pending:
        simplifier.add(node)
    if (root := simplifier.copies[-1]) == NONE:
        raise zero_everywhere()
    return Circuit.from_graph(*simplifier.writer.below(root), circuit.notes)


def _first_equal_leaves(circuit: Circuit) -> list[int]:
    """Return for each leaf of a variable the first that equals it, and NONE for all other nodes."""
    a, numbers, firsts = circuit.graph.arrays, circuit.parameters, np.full(len(circuit.graph), NONE)
    for position, family, nodes in circuit.graph.leaf_groups:
        if position == NONE:
            continue
        keys = a.width[nodes].tolist()
        if not isinstance(family, Indicator):
            starts, stops = (a.block_start[a.block[nodes] + end].tolist() for end in (0, 1))
            keys = [numbers[start:stop].tobytes() for start, stop in zip(starts, stops, strict=True)]
        firsts[nodes] = list(map(dict[Hashable, int]().setdefault, keys, nodes.tolist()))
    return firsts.tolist()


class _Simplifier:
    """The copy of each node so far, which is NONE where all its units are zero and nothing needs them."""

    def __init__(self, circuit: Circuit) -> None:
        self.graph, self.parameters, self.writer = circuit.graph, circuit.parameters, Writer(circuit.schema)
        self.source = IncludedCopier(self.graph, self.parameters, self.writer)  # first, so its nodes keep their numbers
        self.copies = _first_equal_leaves(circuit)
        self.pending = np.flatnonzero(self.graph.arrays.variable == NONE).tolist()
        self.logs: dict[int, Floats] = {}  # by old node without variables
        is_constant = np.array([not scope for scope in self.graph.scopes])
        self._masses = log_masses(self.graph, self.parameters, is_constant)
        self._first_unit = starts_of(self.graph.arrays.width * is_constant)
        self.made: dict[Hashable, int] = {}
        self.factors: dict[int, list[View]] = {}  # by old product of one unit and one parent
        self.terms: dict[int, dict[View, float]] = {}  # the same for sums
        self.parents = np.bincount(self.graph.arrays.edge_child, minlength=len(self.graph)).tolist()

    def add(self, node: int) -> None:
        graph, a = self.graph, self.graph.arrays
        if not graph.scopes[node]:
            copy = self._constants(node)
        elif (kind := a.kind[node]) == DENSE:
            key = (child := self.copies[graph.children(node)[0]]), self._numbers(node)
            copy = NONE if child == NONE else self._once(key, lambda: self.source.copy(node, self.copies))
        elif kind == PRODUCT:
            copy = self._product(node)
        else:
            copy = self._single_sum(node) if a.width[node] == 1 else self._vector_sum(node)
        self.copies[node] = copy

    def _numbers(self, node: int) -> bytes:
        return b"" if self.graph.arrays.block[node] == NONE else self.source.matrix(node).tobytes()

    def _once(self, key: Hashable, make: Callable[[], int]) -> int:
        if key not in self.made:
            self.made[key] = make()
        return self.made[key]

    def _constants(self, node: int) -> int:
        is_leaf = self.graph.arrays.kind[node] == INPUT
        logs = self.logs[node] = self._masses[self._first_unit[node] : self._first_unit[node + 1]]
        if (logs == -np.inf).all():
            return NONE
        return self._once(
            logs.tobytes(), lambda: self.source.copy(node, ()) if is_leaf else self.writer.exponentials(logs)
        )

    def _product(self, node: int) -> int:
        factors, is_single = list[View](), self.graph.arrays.width[node] == 1
        for view in self.source.views(node):
            logs = self.logs.get(view.node)
            if self.copies[view.node] == NONE or (is_single and logs is not None and logs[view.offset] == -np.inf):
                return NONE
            if is_single and view.node in self.factors:
                factors += self.factors.pop(view.node)
            elif logs is None or logs.any():
                factors.append(View(self.copies[view.node], view.axes, view.offset))
        if is_single and self.parents[node] == 1:
            self.factors[node] = factors
        return self._once((PRODUCT, *sorted(factors)), lambda: self.writer.joined(factors))

    def _single_sum(self, node: int) -> int:
        terms: dict[View, float] = {}
        weights = self.graph.sum_weights(node, self.parameters)[0].tolist()
        for view, weight in zip(self.source.views(node), weights, strict=True):
            if not weight or self.copies[view.node] == NONE:
                continue
            inner = {term: weight * own for term, own in self.terms.pop(view.node, {}).items()}
            if not inner or not _LEAST_WEIGHT < min(inner.values()) <= max(inner.values()) < _GREATEST_WEIGHT:
                inner = {View(self.copies[view.node], (), view.offset): weight}
            for term, own in inner.items():
                terms[term] = terms.get(term, 0.0) + own
        if self.parents[node] == 1:
            self.terms[node] = terms
        if list(terms.values()) in ([], [1.0]):
            return self.writer.joined(list(terms)) if terms else NONE
        values = None if self.graph.arrays.block[node] == NONE and set(terms.values()) == {1.0} else [*terms.values()]
        return self._once(frozenset(terms.items()), lambda: self.writer.sum(list(terms), values))

    def _vector_sum(self, node: int) -> int:
        a = self.graph.arrays
        views = self.source.views(node, self.copies)
        kept = np.array([view.node != NONE for view in views])
        weights = None if a.block[node] == NONE else self.source.matrix(node)
        kept &= True if weights is None else weights.any(axis=0)
        if not kept.any():
            return NONE
        rows = self.source.rows(node)
        block = self.source.block(node) if weights is None or kept.all() else weights[:, kept]
        terms = [view for view, is_kept in zip(views, kept, strict=True) if is_kept]
        return self._once((*views, rows, self._numbers(node)), lambda: self.writer.sum(terms, block, rows))
