"""The transform nodes and the maps of a transform circuit, as records in its file.

The file holds the unfolded circuit, in which a transform is a product with one child. Loading turns that back into
hand-built nodes, so that it passes every check that the original did.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.errors import InputError
from sumprod.graph.graph import INPUT, NONE, PRODUCT
from sumprod.graph.nodes import Leaf, Node, Product, Sum
from sumprod.nn.flows.maps import Affine, Map, Transform, Warp
from sumprod.nn.flows.unfolding import Unfolding

Record = dict[str, Any]


def describe_transforms(unfolding: Unfolding, maps: Sequence[Map]) -> list[Record]:
    """Return a record of each transform node, which refers to its maps by their places in a list."""
    numbers = {transform_map: number for number, transform_map in enumerate(maps)}
    return [
        {"node": node, "name": unfolding.names_by_node[node], "maps": [numbers[used] for used in used_maps]}
        for node, used_maps in unfolding.maps_by_node.items()
    ]


def describe_map(transform_map: Map) -> Record:
    """Return what a map needs besides its weights. `has_code` marks one that only its maker can build again."""
    record: Record = {
        "type": type(transform_map).__name__,
        "variables": [variable.name for variable in transform_map.variables],
        "has_code": type(transform_map) not in (Affine, Warp),
    }
    if type(transform_map) is Warp:
        record |= {"location": transform_map.location, "scale": transform_map.scale}
    return record


def rebuild_map(record: Record, state: Mapping[str, Tensor], schema: Schema, supplied: Iterator[Map]) -> Map:
    """Return a map that can take the saved weights: a new one, or the next of those that the caller supplied."""
    variables: list[Any] = [schema.variable(name) for name in record["variables"]]
    if record["has_code"]:
        transform_map = next(supplied)
        if not isinstance(transform_map, Map) or list(transform_map.variables) != variables:
            raise InputError(f"Its {record['type']} maps {', '.join(record['variables'])}, unlike the one passed.")
        return transform_map
    if record["type"] == "Affine":
        return Affine(variables, state["raw"] * state["scales"])
    bins = (len(state["shape"]) + 1) // 3
    return Warp(variables[0], bins, record["location"], record["scale"])


def rebuild_nodes(circuit: Circuit, transforms: list[Record], maps: Sequence[Map]) -> Node:
    """Return the root of the nodes of an unfolded circuit, with its transforms put back and its ties kept."""
    graph = circuit.graph
    arrays = graph.arrays
    if (arrays.width != 1).any():
        raise InputError("It has vector nodes, which no transform circuit has.")
    records = {record["node"]: record for record in transforms}
    blocks: dict[int, Any] = {NONE: None}  # nodes that hold the very same array are tied
    nodes: list[Node] = []
    for number, block in enumerate(arrays.block.tolist()):
        if block not in blocks:
            blocks[block] = graph.block_of(number, circuit.parameters)[0]
        children = [nodes[child] for child in graph.children(number)]
        node: Node
        if number in records:
            (child,) = children
            node = Transform(child, *(maps[used] for used in records[number]["maps"]), name=records[number]["name"])
        elif arrays.kind[number] == PRODUCT:
            node = Product(children)
        elif arrays.kind[number] == INPUT:
            node = Leaf(circuit.variables[arrays.variable[number]], graph.families[arrays.family[number]])
            node.parameters = blocks[block]
        else:
            node = Sum(children, blocks[block], normalized=False)
            node.parameters = blocks[block]
        nodes.append(node)
    return nodes[-1]
