"""One of the two circuits in a product, as the multiplication sees it."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.graph.assembler import View
from sumprod.graph.editing import IncludedCopier, Writer
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, Graph, positions_in
from sumprod.leaves import Indicator


class Node(NamedTuple):
    """What decides how a node meets one of the other side."""

    kind: int
    width: int
    scope: int  # by position in the product's schema
    views: tuple[View, ...]  # of a product


class Side:
    """The nodes of one factor, followed by products of some children of a product."""

    def __init__(self, graph: Graph, parameters: Floats, writer: Writer) -> None:
        self.graph = graph
        self.copier = IncludedCopier(graph, parameters, writer)
        kinds = graph.arrays.kind.tolist()
        scopes = graph.scopes
        if self.copier.positions[:-1] != list(range(len(graph.schema))):
            moved = graph.arrays._replace(variable=np.array(self.copier.positions)[graph.arrays.variable])
            scopes = Graph(writer.schema, graph.families, moved).scopes
        views = [tuple(self.copier.views(node)) if kind == PRODUCT else () for node, kind in enumerate(kinds)]
        self.nodes = dict(enumerate(map(Node, kinds, graph.arrays.width.tolist(), scopes, views)))
        self.nodes[NONE] = Node(INPUT, width=1, scope=0, views=())  # the constant 1
        self._names = writer.schema.names
        self._groups: dict[tuple[View, ...], int] = {}
        self._terms: dict[int, list[View | None]] = {}

    def is_old(self, node: int) -> bool:
        """Return whether a node is in the graph itself."""
        return node < len(self.graph)

    def copied(self, node: int) -> int:
        """Return the copy of a node of the graph, which has nothing to meet."""
        return self.copier.start + node

    def terms(self, node: int) -> list[View | None]:
        """Return what a sum reads for each column of its weights, or None where that column is all zeros."""
        if node not in self._terms:
            views: list[View | None]
            if self.nodes[node].kind == DENSE:
                (child,) = self.graph.children(node)
                for_all_units = ((self.nodes[node].width, 0),)
                views = [View(child, for_all_units, unit) for unit in range(self.nodes[child].width)]
            else:
                views = [*self.copier.views(node)]
            if self.graph.arrays.block[node] != NONE:
                nonzero_counts = np.count_nonzero(self.copier.matrix(node), axis=0)
                views = [view if count else None for view, count in zip(views, nonzero_counts, strict=True)]
            self._terms[node] = views
        return self._terms[node]

    def table(self, node: int) -> tuple[range | None, Floats]:
        """Return the states that a dense sum reads, if its child is indicators, and its weights."""
        arrays = self.graph.arrays
        (child,) = self.graph.children(node)
        family = self.graph.families[arrays.family[child]] if arrays.kind[child] == INPUT else None
        states = range(family.first, family.first + arrays.width[child]) if isinstance(family, Indicator) else None
        return states, self.copier.matrix(node)

    def factors(self, node: int) -> tuple[View, ...]:
        """Return the children of a product, or any other node as its own only factor."""
        return self.nodes[node].views or (View(node, ((self.nodes[node].width, 1),)),)

    def grouped(self, views: list[View], width: int) -> View:
        """Return one view that is the product of some, each with `width` units."""
        if not views:
            return View(NONE, ((width, 0),))
        if len(views) == 1:
            return views[0]
        key = tuple(views)
        if key not in self._groups:
            scope = sum(self.nodes[view.node].scope for view in views)
            self._groups[key] = len(self.nodes)
            self.nodes[len(self.nodes)] = Node(PRODUCT, width, scope, key)
        return View(self._groups[key], ((width, 1),))

    def flattened(self, node: int) -> int:
        """Return a product with the children of its child products in their place, where strides can say so."""
        width = self.nodes[node].width
        views: list[View] = []
        for view in self.factors(node):
            child = self.nodes[view.node]
            if child.kind == PRODUCT and child.width == 1:
                views += [inner._replace(axes=((width, 0),)) for inner in child.views]
            elif child.kind == PRODUCT and view.axes == ((child.width, 1),):
                views += child.views
            else:
                views.append(view)
        if len(views) < 2 or tuple(views) == self.factors(node):
            return node
        return self.grouped(views, width).node

    def has_one_factor_over(self, node: int, scope: int) -> bool:
        """Return whether a node is a product of which exactly one child is over any of some variables."""
        return sum(bool(self.nodes[view.node].scope & scope) for view in self.nodes[node].views) == 1

    def describe(self, node: int) -> str:
        """Return how a product splits its variables, such as "{a, b} {c}"."""
        scopes = [self.nodes[view.node].scope for view in self.factors(node) if self.nodes[view.node].scope]
        parts = [[self._names[position] for position in positions_in(scope)] for scope in scopes]
        return " ".join(_first_few(["{" + ", ".join(_first_few(names)) + "}" for names in parts]))


def _first_few(words: list[str]) -> list[str]:
    return [*words[:4], "…"] if len(words) > 4 else words
