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


class SignedSum(Node):
    """A sum of nodes over the same variables whose weights are any numbers. Only `square` takes one."""

    def __init__(self, children: Iterable[Node], weights: Sequence[float] | Floats) -> None:
        self.children = nodes_of(children, "A sum")
        self.parameters = numbers_of(weights, len(self.children), "The weights of a sum")


def is_weight(graph: Graph) -> Flags:
    """Return, for each parameter, whether it is a weight or a constant."""
    a = graph.arrays
    blocks = np.isin(np.arange(len(a.block_columns)), a.block[a.variable == NONE])
    return blocks.repeat(np.diff(a.block_start))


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
        both, parts = writer.finish(), list[Circuit | None]()
        for root in splitter.parts[-1]:
            own = None if root == NONE else trimmed(*both, root)
            parts.append(None if own is None or _is_zero(*own) else Circuit.from_graph(*own))
        return Difference(*parts)

    def log_parts(self, evidence: Evidence) -> list[Floats]:
        """Return the log of each part's value, by row."""
        zero = np.full(evidence.cells.shape[1], -np.inf)
        return [zero if part is None else part.evaluator.log_mass(evidence) for part in self]

    def log_size(self, evidence: Evidence) -> Floats:
        """Return the log of the absolute value by row, and NaN where the parts cancel beyond the tolerance."""
        smaller, larger = np.sort(self.log_parts(evidence), axis=0)
        finite = np.where(larger > -np.inf, larger, 0.0)
        rest = -np.expm1(smaller - finite)
        # An estimate: a few roundings for each variable, and the last digit of each logarithm.
        error = np.finfo(float).eps * (16 + 8 * len(evidence.cells) + 4 * np.abs(finite))
        return np.where((smaller == -np.inf) | (error <= TOLERANCE * rest), larger + log(rest), np.nan)


def _is_zero(graph: Graph, parameters: Floats) -> bool:
    return not parameters.all() and log_masses(graph, parameters)[-1] == -np.inf


class _Splitter:
    """The positive and the negative part of each node so far, with NONE for zero."""

    def __init__(self, source: Copier, writer: Writer) -> None:
        self.source, self.graph, self.writer = source, source.graph, writer
        self.parts: list[tuple[int, int]] = []

    def split(self, node: int) -> tuple[int, int]:
        graph, a, writer = self.graph, self.graph.arrays, self.writer
        if a.kind[node] == INPUT and a.variable[node] != NONE:
            return self.source.copy(node, ()), NONE
        if a.kind[node] == PRODUCT:
            return self._product(self.source.views(node))
        weights = np.ones((1, len(graph.edges(node))))
        if a.block[node] != NONE:
            weights = graph.block_of(node, self.source.parameters)
        by_sign = np.maximum(weights, 0.0), np.maximum(-weights, 0.0)
        if a.kind[node] == INPUT:
            plus, minus = (writer.constants(own) if own.any() else NONE for own in by_sign)
        else:
            plus, minus = (self._sum(node, matrices) for matrices in (by_sign, by_sign[::-1]))
        return plus, minus

    def _sum(self, node: int, matrices: tuple[Floats, Floats]) -> int:
        """Add the first matrix times the children's positive parts, plus the second times their negative ones."""
        graph, a, writer = self.graph, self.graph.arrays, self.writer
        if a.kind[node] == DENSE:
            pairs = zip(self.parts[graph.children(node)[0]], matrices, strict=True)
            return self._added([writer.dense(part, own) for part, own in pairs if part != NONE and own.any()])
        terms = [
            (view._replace(node=self.parts[view.node][sign]), matrix[:, column])
            for sign, matrix in enumerate(matrices)
            for column, (view, largest) in enumerate(zip(self.source.views(node), matrix.max(axis=0), strict=True))
            if largest and self.parts[view.node][sign] != NONE
        ]
        if not terms:
            return NONE
        rows = ((int(a.width[node]), 0),) if a.block[node] == NONE else self.source.rows(node)
        return writer.sum([view for view, _ in terms], np.column_stack([column for _, column in terms]), rows)

    def _product(self, views: list[View]) -> tuple[int, int]:
        """Take in one signed factor at a time: (a − b)(c − d) = (ac + bd) − (ad + bc)."""
        writer, unsigned, signed = self.writer, list[View](), list[View]()
        for view in views:
            if self.parts[view.node] == (NONE, NONE):
                return NONE, NONE
            (unsigned if self.parts[view.node][1] == NONE else signed).append(view)
        sofar: list[list[int | View] | None] = [[v._replace(node=self.parts[v.node][0]) for v in unsigned], None]
        for view in signed:
            terms: tuple[list[int], list[int]] = [], []
            for sign, factors in enumerate(sofar):
                for own, part in enumerate(self.parts[view.node]):
                    if factors is not None and part != NONE:
                        terms[sign ^ own].append(writer.joined([*factors, view._replace(node=part)]))
            sofar = [[self._added(own)] if own else None for own in terms]
        plus, minus = (NONE if factors is None else writer.joined(factors) for factors in sofar)
        return plus, minus

    def _added(self, nodes: list[int]) -> int:
        return self.writer.sum(nodes, None) if len(nodes) > 1 else nodes[0] if nodes else NONE
