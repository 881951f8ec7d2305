"""Discrete circuits in exact arithmetic, for the rare answer that floats cannot settle."""

from fractions import Fraction
from typing import Any

import numpy as np

from sumprod.algebra.rewriting import Source, Writer, read_edges, weights_of
from sumprod.arrays import Floats
from sumprod.data.conditions import EVERYWHERE
from sumprod.data.evidence import Evidence
from sumprod.graph.graph import INPUT, NONE, PRODUCT, Graph
from sumprod.leaves import Categorical, Indicator

_exactly = np.frompyfunc(lambda x: int(x) if x.is_integer() else Fraction(x), 1, 1)


def with_indicators(graph: Graph, parameters: Floats) -> tuple[Graph, Floats]:
    """Return a graph with each categorical leaf as a sum of indicators, so that products round none of its numbers."""
    a, writer = graph.arrays, Writer(graph.schema)
    source, copies, indicators = Source(graph, parameters, writer), list[int](), dict[int, int]()
    for node, (family, position) in enumerate(zip(a.family.tolist(), a.variable.tolist(), strict=True)):
        if family == NONE or not isinstance(graph.families[family], Categorical):
            copies.append(source.copy(node, copies))
            continue
        if position not in indicators:
            indicators[position] = writer.indicators(position)
        copies.append(writer.dense(indicators[position], graph.block_of(node, parameters)))
    return writer.finish()


def exact_mass(graph: Graph, parameters: Floats, evidence: Evidence) -> Fraction:
    """Return the value of a graph of discrete variables at one row of evidence, with no rounding."""
    a, values = graph.arrays, list[Any]()
    for node, (kind, position) in enumerate(zip(a.kind.tolist(), a.variable.tolist(), strict=True)):
        if kind == PRODUCT:
            values.append(read_edges(graph, node, values).prod(axis=1))
        elif kind != INPUT:
            values.append((read_edges(graph, node, values) * _exactly(weights_of(graph, node, parameters))).sum(axis=1))
        elif position == NONE:
            values.append(_exactly(graph.block_of(node, parameters)[:, 0]))
        else:
            states, cell = np.arange(float(graph.schema.state_counts[position])), evidence.cells[position, 0]
            weights = evidence.regions.get(position, EVERYWHERE).weight_at(states)
            allowed = _exactly(weights * (np.isnan(cell) | (states == cell)))
            if isinstance(family := graph.families[a.family[node]], Indicator):
                values.append(allowed[family.first :][: a.width[node]])
            else:
                values.append(_exactly(graph.block_of(node, parameters)) @ allowed)
    return Fraction(values[-1][0])
