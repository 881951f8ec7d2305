"""A graph with signed weights as the difference of two circuits, since the engine takes no negative number."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, log
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.graph.assembler import View
from sumprod.graph.editing import Copier, Writer, trimmed
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, Graph
from sumprod.graph.nodes import Node, nodes_of, numbers_of
from sumprod.graph.units import log_masses

TOLERANCE = 1e-6  # the largest relative error that a difference may have

_PLUS, _MINUS = range(2)


class SignedSum(Node):
    """A sum of nodes over the same variables whose weights are any numbers. Only `square` takes one."""

    def __init__(self, children: Iterable[Node], weights: Sequence[float] | Floats) -> None:
        self.children = nodes_of(children, "A sum")
        self.parameters = numbers_of(weights, len(self.children), "The weights of a sum")


def is_weight(graph: Graph) -> Flags:
    """Return, for each parameter, whether it is a weight or a constant."""
    arrays = graph.arrays
    blocks = np.isin(np.arange(len(arrays.block_columns)), arrays.block[arrays.variable == NONE])
    return blocks.repeat(np.diff(arrays.block_start))


class Difference(NamedTuple):
    """The terms of a graph that have an even number of negative weights, less the others. None is zero."""

    plus: Circuit | None
    minus: Circuit | None

    @staticmethod
    def of(graph: Graph, parameters: Floats) -> "Difference":
        """Return the two parts of a graph."""
        writer = Writer(graph.schema)
        splitter = _Splitter(Copier(graph, parameters, writer), writer)
        for node in range(len(graph)):
            splitter.parts.append(splitter.split(node))
        both, values = writer.finish()
        plus, minus = splitter.parts[graph.root]
        return Difference(_circuit_below(both, values, plus), _circuit_below(both, values, minus))

    def log_parts(self, evidence: Evidence) -> list[Floats]:
        """Return the log of each part's value, by row."""
        zero = np.full(evidence.cells.shape[1], -np.inf)
        return [zero if part is None else part.evaluator.log_mass(evidence) for part in self]

    def log_size(self, evidence: Evidence) -> Floats:
        """Return the log of the absolute value by row, and NaN where the parts cancel beyond the tolerance."""
        smaller, larger = np.sort(self.log_parts(evidence), axis=0)
        finite = np.where(larger > -np.inf, larger, 0.0)
        rest = -np.expm1(smaller - finite)  # the difference, as a share of the larger part
        # An estimate: a few roundings for each variable, and the last digit of each logarithm.
        error = np.finfo(float).eps * (16 + 8 * len(evidence.cells) + 4 * np.abs(finite))
        is_accurate = (smaller == -np.inf) | (error <= TOLERANCE * rest)
        return np.where(is_accurate, larger + log(rest), np.nan)


def _circuit_below(graph: Graph, parameters: Floats, root: int) -> Circuit | None:
    """Return the circuit from a root down, or None if it is zero everywhere."""
    if root == NONE:
        return None
    graph, parameters = trimmed(graph, parameters, root)
    if not parameters.all() and log_masses(graph, parameters)[-1] == -np.inf:
        return None
    return Circuit.from_graph(graph, parameters)


class _Splitter:
    """The positive and the negative part of each node so far, with NONE for zero."""

    def __init__(self, copier: Copier, writer: Writer) -> None:
        self.copier = copier
        self.graph = copier.graph
        self.writer = writer
        self.parts: list[tuple[int, int]] = []

    def split(self, node: int) -> tuple[int, int]:
        arrays = self.graph.arrays
        if arrays.kind[node] == INPUT and arrays.variable[node] != NONE:
            return self.copier.copy(node, ()), NONE
        if arrays.kind[node] == PRODUCT:
            return self._product(self.copier.views(node))
        weights = np.ones((1, len(self.graph.edges(node)))) if arrays.block[node] == NONE else self.copier.matrix(node)
        positive = np.maximum(weights, 0.0)
        negative = np.maximum(-weights, 0.0)
        if arrays.kind[node] == INPUT:
            return self._constants(positive), self._constants(negative)
        return self._sum(node, (positive, negative)), self._sum(node, (negative, positive))

    def _constants(self, values: Floats) -> int:
        return self.writer.constants(values) if values.any() else NONE

    def _sum(self, node: int, matrices: tuple[Floats, Floats]) -> int:
        """Add the first matrix times the children's positive parts, plus the second times their negative ones."""
        arrays = self.graph.arrays
        if arrays.kind[node] == DENSE:
            (child,) = self.graph.children(node)
            pairs = zip(self.parts[child], matrices, strict=True)
            return self._added(
                [self.writer.dense(part, matrix) for part, matrix in pairs if part != NONE and matrix.any()]
            )
        old_views = self.copier.views(node)
        views = []
        columns = []
        for sign, matrix in enumerate(matrices):
            for column in np.flatnonzero(matrix.any(axis=0)).tolist():
                part = self.parts[old_views[column].node][sign]
                if part != NONE:
                    views.append(old_views[column]._replace(node=part))
                    columns.append(matrix[:, column])
        if not views:
            return NONE
        rows = ((int(arrays.width[node]), 0),) if arrays.block[node] == NONE else self.copier.rows(node)
        return self.writer.sum(views, np.column_stack(columns), rows)

    def _product(self, views: list[View]) -> tuple[int, int]:
        """Take in one signed factor at a time: (a − b)(c − d) = (ac + bd) − (ad + bc)."""
        unsigned: list[int | View] = []
        signed = []
        for view in views:
            plus, minus = self.parts[view.node]
            if plus == minus == NONE:
                return NONE, NONE
            if minus == NONE:
                unsigned.append(view._replace(node=plus))
            else:
                signed.append(view)

        factors_by_sign = {_PLUS: unsigned}  # of the product so far; a part that is zero has no entry
        for view in signed:
            terms_by_sign: dict[int, list[int]] = {_PLUS: [], _MINUS: []}
            for sign, factors in factors_by_sign.items():
                for part_sign, part in enumerate(self.parts[view.node]):
                    if part != NONE:
                        term = self.writer.joined([*factors, view._replace(node=part)])
                        terms_by_sign[_PLUS if sign == part_sign else _MINUS].append(term)
            factors_by_sign = {sign: [self._added(terms)] for sign, terms in terms_by_sign.items() if terms}
        products = {sign: self.writer.joined(factors) for sign, factors in factors_by_sign.items()}
        return products.get(_PLUS, NONE), products.get(_MINUS, NONE)

    def _added(self, nodes: list[int]) -> int:
        if not nodes:
            return NONE
        return nodes[0] if len(nodes) == 1 else self.writer.sum(nodes, None)
