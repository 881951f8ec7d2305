"""Discrete circuits in exact arithmetic, for the rare answer that floats cannot settle."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.conditions import EVERYWHERE
from sumprod.data.evidence import Evidence
from sumprod.graph.editing import Copier, Writer
from sumprod.graph.graph import NONE, Graph
from sumprod.graph.semiring import root_value
from sumprod.leaves import Categorical, Indicator

_exactly = np.frompyfunc(lambda number: int(number) if number.is_integer() else Fraction(number), 1, 1)


def with_indicators(graph: Graph, parameters: Floats) -> tuple[Graph, Floats]:
    """Return a graph with each categorical leaf as a sum of indicators, so that products round none of its numbers."""
    writer = Writer(graph.schema)
    copier = Copier(graph, parameters, writer)
    copies: list[int] = []
    indicators: dict[int, int] = {}  # by variable
    for node, family in enumerate(graph.arrays.family.tolist()):
        if family == NONE or not isinstance(graph.families[family], Categorical):
            copies.append(copier.copy(node, copies))
            continue
        position = int(graph.arrays.variable[node])
        if position not in indicators:
            indicators[position] = writer.indicators(position)
        copies.append(writer.dense(indicators[position], copier.matrix(node)))
    return writer.finish()


def exact_mass(graph: Graph, parameters: Floats, evidence: Evidence) -> Fraction:
    """Return the value of a graph of discrete variables at one row of evidence, with no rounding."""
    return Fraction(root_value(graph, parameters, _Rationals(graph, parameters, evidence))[0])


class _Rationals:
    """The sum-product semiring over Python's integers and fractions."""

    def __init__(self, graph: Graph, parameters: Floats, evidence: Evidence) -> None:
        self._graph = graph
        self._parameters = parameters
        self._evidence = evidence
        self._leaves: dict[int, np.ndarray] = {}

    def leaf(self, node: int) -> np.ndarray:
        if node not in self._leaves:
            self._leaves[node] = self._leaf(node)
        return self._leaves[node]

    def product(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        return np.array(factors).prod(axis=0)

    def weighted_sum(self, node: int, weights: Floats, terms: np.ndarray) -> np.ndarray:
        return (_exactly(weights) * terms).sum(axis=0)

    def _leaf(self, node: int) -> np.ndarray:
        """Return the units of a leaf under the evidence, as exact fractions."""
        graph = self._graph
        position = graph.arrays.variable[node]
        if position == NONE:
            return _exactly(graph.block_of(node, self._parameters)[:, 0])
        states = np.arange(float(graph.schema.state_counts[position]))
        cell = self._evidence.cells[position, 0]
        weights = self._evidence.regions.get(position, EVERYWHERE).weight_at(states)
        likelihoods = _exactly(weights * (np.isnan(cell) | (states == cell)))
        family = graph.families[graph.arrays.family[node]]
        if isinstance(family, Indicator):
            return likelihoods[family.first : family.first + graph.arrays.width[node]]
        return _exactly(graph.block_of(node, self._parameters)) @ likelihoods
