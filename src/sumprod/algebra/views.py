"""The views through which nodes read their children, and copies of nodes that keep them."""

from collections.abc import Sequence

from sumprod.graph.assembler import Assembler, Block, View
from sumprod.graph.graph import INPUT, PRODUCT, SUM, Graph
from sumprod.leaves import Indicator


def views_of(graph: Graph, node: int) -> list[View]:
    """Return what a product or a sum reads along each of its edges."""
    a = graph.arrays
    return [
        View(int(a.edge_child[edge]), graph.axes(a.edge_map[edge], a.width[node]), int(a.edge_offset[edge]))
        for edge in graph.edges(node)
    ]


def kronecker(assembler: Assembler, first: int, second: int) -> int:
    """Add the products of all pairs of units of two nodes, those of the second varying fastest."""
    slow, fast = assembler.width(first), assembler.width(second)
    return assembler.product([View(first, ((slow, 1), (fast, 0))), View(second, ((slow, 0), (fast, 1)))])


def copy_node(assembler: Assembler, graph: Graph, node: int, copies: Sequence[int], block: Block | None) -> int:
    """Add a node of another graph with the parameters in `block`, given the numbers of the copies of its children."""
    a = graph.arrays
    if a.kind[node] in (PRODUCT, SUM):
        children = [view._replace(node=copies[view.node]) for view in views_of(graph, node)]
        if a.kind[node] == PRODUCT:
            return assembler.product(children)
        return assembler.sum(children, block, graph.axes(a.row_map[node], a.width[node]))
    if a.kind[node] == INPUT and isinstance(family := graph.families[a.family[node]], Indicator):
        return assembler.indicators(a.variable[node], family.first, a.width[node])
    assert block is not None
    if a.kind[node] == INPUT:
        return assembler.input(a.variable[node], family, block)
    return assembler.dense(copies[graph.children(node)[0]], block)
