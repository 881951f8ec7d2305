"""Smoothing (Darwiche 2001; Shih et al. 2019): making the children of each sum cover the same variables."""

import functools
from collections.abc import Iterable

import numpy as np

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.data.variables import Variable
from sumprod.errors import StructureError
from sumprod.graph.assembler import View
from sumprod.graph.editing import Copier, Writer
from sumprod.graph.from_nodes import graph_of
from sumprod.graph.graph import SUM, Graph
from sumprod.graph.nodes import Node


def smooth(root: Node | Circuit, variables: Iterable[Variable] | None = None, *, uniform: bool = False) -> Circuit:
    """Return the circuit of hand-built nodes in which some children of sums, or the root, lack some discrete variables.

    A child counts as 1 in every state of a variable that it lacks, so each row keeps its value, as logic needs.
    With `uniform` it counts as 1 / states, so each child keeps its share of a mixture.

    >>> import sumprod as sp
    >>> p, q = sp.Binary("p"), sp.Binary("q")
    >>> either = sp.Sum([sp.Indicator(p, 1), sp.Indicator(p, 0) * sp.Indicator(q, 1)], [0.5, 0.5])
    >>> round(smooth(either).prob({"p": 1}), 4), round(smooth(either, uniform=True).prob({"p": 1}), 4)
    (0.6667, 0.5)
    """
    if isinstance(root, Circuit) and variables is None:
        return root
    graph, parameters = graph_of(root, variables)  # type: ignore[arg-type]
    return Circuit.from_graph(*smooth_graph(graph, parameters, uniform=uniform))


def smooth_graph(graph: Graph, parameters: Floats, *, uniform: bool = False) -> tuple[Graph, Floats]:
    """Return an unchecked graph made smooth over its whole schema, without the nodes that are not below its root."""
    scopes = graph.scopes
    writer = Writer(graph.schema)
    copier = Copier(graph, parameters, writer)

    @functools.cache
    def filler(gap: int) -> int:
        """Return a unit over some variables. Gaps are halved at aligned places, so that similar ones share nodes."""
        first = (gap & -gap).bit_length() - 1  # the lowest bit
        last = gap.bit_length() - 1
        if first < last:
            level = (first ^ last).bit_length() - 1  # the highest binary digit in which the two positions differ
            middle = last >> level << level
            low = gap & ((1 << middle) - 1)
            return writer.product([filler(low), filler(gap ^ low)])
        states = int(graph.schema.state_counts[first])
        if not states:
            raise StructureError(f"{graph.schema.names[first]} is not discrete, so every branch needs a leaf for it.")
        indicators = writer.indicators(first)
        branches = [View(indicators, (), state) for state in range(states)]
        return writer.sum(branches, np.full(states, 1 / states) if uniform else None)

    @functools.cache
    def filled(child: int, gap: int) -> int:
        if not gap:
            return child
        return writer.product([child, View(filler(gap), ((writer.width(child), 0),))])

    copies: list[int] = []
    for node, kind in enumerate(graph.arrays.kind.tolist()):
        if kind != SUM:
            copies.append(copier.copy(node, copies))
            continue
        views = []
        for view in copier.views(node):
            gap = scopes[node] ^ scopes[view.node]
            views.append(view._replace(node=filled(copies[view.node], gap)))
        copies.append(writer.sum(views, copier.block(node), copier.rows(node)))
    return writer.below(filled(copies[-1], graph.full_scope ^ scopes[-1]))
