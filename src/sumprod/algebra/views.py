"""The views through which nodes read their children."""

from sumprod.graph.assembler import Assembler, Axes, View
from sumprod.graph.graph import IDENTITY, Graph


def axes_of(graph: Graph, index_map: int, width: int) -> Axes:
    """Return the axes of a map that `width` units read through."""
    if index_map == IDENTITY:
        return ((int(width), 1),)
    a = graph.arrays
    own = slice(a.map_start[index_map], a.map_start[index_map + 1])
    return tuple(zip(a.axis_size[own].tolist(), a.axis_stride[own].tolist(), strict=True))


def views_of(graph: Graph, node: int) -> list[View]:
    """Return what a product or a sum reads along each of its edges."""
    a = graph.arrays
    return [
        View(int(a.edge_child[edge]), axes_of(graph, a.edge_map[edge], a.width[node]), int(a.edge_offset[edge]))
        for edge in graph.edges(node)
    ]


def kronecker(assembler: Assembler, first: int, second: int) -> int:
    """Add the products of all pairs of units of two nodes, those of the second varying fastest."""
    slow, fast = assembler.width(first), assembler.width(second)
    return assembler.product([View(first, ((slow, 1), (fast, 0))), View(second, ((slow, 0), (fast, 1)))])
