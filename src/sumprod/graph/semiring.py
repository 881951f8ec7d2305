"""One upward walk of a graph in any semiring (Kimmig, Van den Broeck and De Raedt 2017, algebraic model counting).

It serves the number systems that the engine does not have, such as exact fractions, or maxima that note who won.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from sumprod.arrays import Floats
from sumprod.graph.graph import DENSE, INPUT, PRODUCT, Graph


class Semiring(Protocol):
    """What the nodes compute. A node's value is an array with its units along the first axis."""

    def leaf(self, node: int) -> np.ndarray:
        """Return the value of an input node."""

    def product(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        """Return the unit-by-unit product of some values."""

    def weighted_sum(self, node: int, weights: Floats, terms: np.ndarray) -> np.ndarray:
        """Return the value of a sum. The weights and the terms broadcast to terms by units."""


def root_value(graph: Graph, parameters: Floats, semiring: Semiring) -> np.ndarray:
    """Return the value of the root. A node's value is kept only from when it is needed to when it was last read."""
    arrays = graph.arrays
    kinds = arrays.kind.tolist()
    widths = arrays.width.tolist()
    children = arrays.edge_child.tolist()
    offsets = arrays.edge_offset.tolist()
    reads_left = np.bincount(arrays.edge_child, minlength=len(graph)).tolist()
    values: dict[int, np.ndarray] = {}

    def take(node: int) -> np.ndarray:
        if kinds[node] == INPUT:
            return semiring.leaf(node)
        reads_left[node] -= 1
        return values[node] if reads_left[node] else values.pop(node)

    def read(edge: int, width: int) -> np.ndarray:
        units = slice(offsets[edge], offsets[edge] + 1) if width == 1 else graph.child_units(edge)
        return take(children[edge])[units]

    for node in np.flatnonzero(arrays.kind != INPUT).tolist():
        edges = graph.edges(node)
        if kinds[node] == PRODUCT:
            values[node] = semiring.product([read(edge, widths[node]) for edge in edges])
            continue
        if kinds[node] == DENSE:
            terms = take(children[edges[0]])[:, None]
        else:
            terms = np.array([read(edge, widths[node]) for edge in edges])
        values[node] = semiring.weighted_sum(node, graph.sum_weights(node, parameters).T, terms)
    return take(graph.root)
