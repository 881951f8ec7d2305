"""Making the children of each sum cover the same variables."""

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
    return Circuit.from_graph(*smooth_graph(*graph_of(root, variables), uniform=uniform))  # type: ignore[arg-type]


def smooth_graph(graph: Graph, parameters: Floats, *, uniform: bool = False) -> tuple[Graph, Floats]:
    """Return an unchecked graph made smooth over its whole schema, without the nodes that are not below its root."""
    a, scopes, writer = graph.arrays, graph.scopes, Writer(graph.schema)
    source = Copier(graph, parameters, writer)

    @functools.cache
    def filler(gap: int) -> int:
        """Return a unit over some variables. Gaps are halved at aligned places, so that similar ones share nodes."""
        first, last = (gap & -gap).bit_length() - 1, gap.bit_length() - 1
        if first < last:
            level = (first ^ last).bit_length() - 1
            low = gap & ((1 << (last >> level << level)) - 1)
            return writer.product([filler(low), filler(gap ^ low)])
        if not (states := int(graph.schema.state_counts[first])):
            raise StructureError(f"{graph.schema.names[first]} is not discrete, so every branch needs a leaf for it.")
        indicators = writer.indicators(first)
        branches = [View(indicators, (), state) for state in range(states)]
        return writer.sum(branches, np.full(states, 1 / states) if uniform else None)

    @functools.cache
    def filled(child: int, gap: int) -> int:
        return writer.product([child, View(filler(gap), ((writer.width(child), 0),))]) if gap else child

    copies: list[int] = []
    for node, kind in enumerate(a.kind.tolist()):
        if kind != SUM:
            copies.append(source.copy(node, copies))
            continue
        views = [v._replace(node=filled(copies[v.node], scopes[node] ^ scopes[v.node])) for v in source.views(node)]
        copies.append(writer.sum(views, source.block(node), source.rows(node)))
    return writer.below(filled(copies[-1], ((1 << len(graph.schema)) - 1) ^ scopes[-1]))
