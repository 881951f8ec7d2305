"""One of the two circuits in a product, as the multiplication sees it."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.graph.assembler import View
from sumprod.graph.editing import IncludedCopier, Writer
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, Graph
from sumprod.leaves import Indicator

ONE = View(NONE, (), 0)


class Node(NamedTuple):
    """What decides how a node meets one of the other side."""

    kind: int
    width: int
    scope: int  # by position in the product's schema
    views: tuple[View, ...]  # of a product


class Side:
    """The nodes of one factor, followed by products of some children of a product."""

    def __init__(self, graph: Graph, parameters: Floats, writer: Writer) -> None:
        self.graph, self.source, a = graph, IncludedCopier(graph, parameters, writer), graph.arrays
        source, scopes = self.source, graph.scopes
        if source.positions[:-1] != list(range(len(graph.schema))):
            moved = a._replace(variable=np.array(source.positions)[a.variable])
            scopes = Graph(writer.schema, graph.families, moved).scopes
        views = [tuple(source.views(node)) if kind == PRODUCT else () for node, kind in enumerate(a.kind.tolist())]
        self.nodes = dict(enumerate(map(Node, a.kind.tolist(), a.width.tolist(), scopes, views)))
        self.nodes[NONE] = Node(INPUT, 1, 0, ())
        self._names = writer.schema.names
        self._groups: dict[tuple[View, ...], int] = {}
        self._terms: dict[int, list[View]] = {}

    def is_old(self, node: int) -> bool:
        """Return whether a node is in the graph itself."""
        return node < len(self.graph)

    def copied(self, node: int) -> int:
        """Return the copy of a node of the graph, which has nothing to meet."""
        return self.source.start + node

    def terms(self, node: int) -> list[View]:
        """Return what a sum reads for each column of its weights, and the constant 1 where all of those are zero."""
        if node not in self._terms:
            graph, (kind, width, _, _), child = self.graph, self.nodes[node], self.graph.children(node)[0]
            dense = [View(child, ((width, 0),), unit) for unit in range(self.nodes[child].width * (kind == DENSE))]
            views = dense or self.source.views(node)
            if graph.arrays.block[node] != NONE:
                is_used = np.count_nonzero(self.source.matrix(node), axis=0)
                views = [view if used else ONE for view, used in zip(views, is_used, strict=True)]
            self._terms[node] = views
        return self._terms[node]

    def table(self, node: int) -> tuple[range | None, Floats]:
        """Return the states that a dense sum reads, if its child is indicators, and its weights."""
        a, (child,) = self.graph.arrays, self.graph.children(node)
        family = self.graph.families[a.family[child]] if a.kind[child] == INPUT else None
        states = range(family.first, family.first + a.width[child]) if isinstance(family, Indicator) else None
        return states, self.source.matrix(node)

    def factors(self, node: int) -> tuple[View, ...]:
        """Return the children of a product, or any other node as its own only factor."""
        return self.nodes[node].views or (View(node, ((self.nodes[node].width, 1),)),)

    def grouped(self, views: list[View], width: int) -> View:
        """Return one view that is the product of some, each with `width` units."""
        if len(views) < 2:
            return views[0] if views else View(NONE, ((width, 0),))
        if (key := tuple(views)) not in self._groups:
            self._groups[key] = len(self.nodes)
            self.nodes[len(self.nodes)] = Node(PRODUCT, width, sum(self.nodes[view.node].scope for view in views), key)
        return View(self._groups[key], ((width, 1),))

    def flattened(self, node: int) -> int:
        """Return a product with the children of its child products in their place, where strides can say so."""
        views, width = list[View](), self.nodes[node].width
        for view in self.factors(node):
            child = self.nodes[view.node]
            if child.kind == PRODUCT and child.width == 1:
                views += [inner._replace(axes=((width, 0),)) for inner in child.views]
            else:
                views += child.views if child.views and view.axes == ((child.width, 1),) else [view]
        return node if tuple(views) == self.factors(node) or len(views) < 2 else self.grouped(views, width).node

    def describe(self, node: int) -> str:
        """Return how a product splits its variables."""
        names = self._names
        scopes = [scope for view in self.factors(node) if (scope := self.nodes[view.node].scope)]
        parts = [[name for place, name in enumerate(names) if scope >> place & 1] for scope in scopes[:4]]
        shown = ["{" + ", ".join(part[:4]) + (", …}" if part[4:] else "}") for part in parts]
        return " ".join(shown) + (" …" if scopes[4:] else "")
