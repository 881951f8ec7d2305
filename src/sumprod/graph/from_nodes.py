"""Turning nodes built by hand into a graph."""

from collections.abc import Iterable

from sumprod import leaves
from sumprod.arrays import Floats
from sumprod.data.variables import Variable
from sumprod.errors import InputError
from sumprod.graph.assembler import Assembler, Block
from sumprod.graph.graph import Graph
from sumprod.graph.nodes import Leaf, Node, Product


def graph_of(root: Node, variables: Iterable[Variable] | None = None) -> tuple[Graph, Floats]:
    """Return the graph and parameters below a node. By default, variables are ordered as they first appear."""
    if not isinstance(root, Node):
        raise InputError(f"A circuit is built from a leaf, a Sum or a Product, not from {type(root).__name__}.")
    nodes = children_first(root)
    used = dict.fromkeys(node.variable for node in nodes if isinstance(node, Leaf))
    assembler = Assembler(used if variables is None else variables)
    schema = assembler.schema
    for variable in used:
        listed = schema.variable(variable)
        if variable != listed:
            raise InputError(f"Two different variables have one name: {variable!r} and {listed!r}.")

    numbers: dict[Node, int] = {}
    blocks: dict[int, Block] = {}  # by the identity of the array, which the assembler keeps alive

    def block(parameters: Floats | None) -> Block:
        assert parameters is not None
        if id(parameters) not in blocks:
            blocks[id(parameters)] = assembler.block(parameters)
        return blocks[id(parameters)]

    for node in nodes:
        children = [numbers[child] for child in node.children]
        if isinstance(node, Product):
            numbers[node] = assembler.product(children)
        elif not isinstance(node, Leaf):
            numbers[node] = assembler.sum(children, block(node.parameters))
        elif isinstance(node.family, leaves.Indicator):
            numbers[node] = assembler.indicators(schema.find(node.variable), node.family.first, width=1)
        else:
            numbers[node] = assembler.input(schema.find(node.variable), node.family, block(node.parameters))
    return assembler.finish()


def children_first(root: Node) -> list[Node]:
    """Return the nodes from a root down, each once and after its children."""
    order = []
    seen = {root}
    stack = [(root, iter(root.children))]
    while stack:
        node, children = stack[-1]
        child = next((child for child in children if child not in seen), None)
        if child is None:
            order.append(node)
            stack.pop()
        else:
            seen.add(child)
            stack.append((child, iter(child.children)))
    return order
