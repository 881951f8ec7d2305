"""Changing all the nodes of a graph at once, as arrays. A graph is checked only when it becomes a circuit."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, ranges, starts_of
from sumprod.engine.units import nodes_below
from sumprod.graph.graph import IDENTITY, NONE, PRODUCT, Graph


class Edges(NamedTuple):
    """The edges of a graph, with the nodes that they belong to."""

    parent: Integers
    child: Integers
    map: Integers
    offset: Integers

    @staticmethod
    def of(graph: Graph) -> "Edges":
        """Return all the edges of a graph."""
        return Edges(graph.edge_parent, graph.arrays.edge_child, graph.arrays.edge_map, graph.arrays.edge_offset)

    def take(self, which: np.ndarray) -> "Edges":
        """Return some of the edges."""
        return Edges._make(column[which] for column in self)

    def followed_by(self, parents: Integers, children: Integers) -> "Edges":
        """Return these edges and some more, which read their children unit by unit."""
        more = parents, children, np.full_like(parents, IDENTITY), np.zeros_like(parents)
        return Edges._make(map(np.append, self, more))


def edited(graph: Graph, **arrays: Integers) -> Graph:
    """Return a graph with some of its arrays replaced."""
    return Graph(graph.schema, graph.families, graph.arrays._replace(**arrays))


def with_blocks(graph: Graph, nodes: Integers, rows: Integers, columns: Integers) -> Graph:
    """Return a graph in which some nodes have new blocks of some shapes, whose parameters follow all the old ones."""
    a, block = graph.arrays, graph.arrays.block.copy()
    block[nodes] = len(a.block_columns) + np.arange(len(nodes))
    starts = np.append(a.block_start, a.block_start[-1] + np.cumsum(rows * columns))
    return edited(graph, block=block, block_start=starts, block_columns=np.append(a.block_columns, columns))


def rewired(graph: Graph, parameters: Floats, edges: Edges, root: int) -> tuple[Graph, Floats]:
    """Return a graph with other edges from a root down, without the products that only repeat their one child."""
    a, edges = graph.arrays, edges.take(np.argsort(edges.parent, kind="stable"))
    fan_in, same = np.bincount(edges.parent, minlength=len(graph)), np.arange(len(graph))
    is_whole = (edges.map == IDENTITY) & (a.width[edges.parent] == a.width[edges.child])
    repeats = edges.take(is_whole & ((a.kind == PRODUCT) & (fan_in == 1))[edges.parent])
    same[repeats.parent] = repeats.child
    while (same[same] != same).any():
        same = same[same]
    links = {"edge_child": same[edges.child], "edge_map": edges.map, "edge_offset": edges.offset}
    return trimmed(edited(graph, edge_start=starts_of(fan_in), **links), parameters, int(same[root]))


def trimmed(graph: Graph, parameters: Floats, root: int) -> tuple[Graph, Floats]:
    """Return a graph without the nodes that are not below a root, and without their parameters."""
    a = graph.arrays
    has_parent = np.bincount(a.edge_child, minlength=len(graph))[:-1]
    nodes = np.arange(len(graph)) if root == graph.root and has_parent.all() else nodes_below(graph, root)
    blocks, block = _renumbered(a.block[nodes], len(a.block_columns))
    if len(nodes) == len(graph) and len(blocks) == len(a.block_columns):
        return graph, parameters
    families, family = _renumbered(a.family[nodes], len(graph.families))
    fan_in, sizes, numbers = np.diff(a.edge_start)[nodes], np.diff(a.block_start), np.empty(len(graph), np.int64)
    edges, numbers[nodes] = ranges(a.edge_start[nodes], fan_in), np.arange(len(nodes))
    arrays = a._replace(
        **{name: getattr(a, name)[nodes] for name in ("kind", "width", "variable", "row_map")},
        family=family,
        block=block,
        edge_start=starts_of(fan_in),
        edge_child=numbers[a.edge_child[edges]],
        edge_map=a.edge_map[edges],
        edge_offset=a.edge_offset[edges],
        block_start=starts_of(sizes[blocks]),
        block_columns=a.block_columns[blocks],
    )
    if len(blocks) < len(sizes):
        parameters = parameters[np.bincount(blocks, minlength=len(sizes)).astype(bool).repeat(sizes)]
    return Graph(graph.schema, tuple(graph.families[own] for own in families), arrays), parameters


def _renumbered(numbers: Integers, count: int) -> tuple[Integers, Integers]:
    """Return which of `count` things some numbers name, and each number as a position among those. NONE stays."""
    is_used = np.bincount(numbers[numbers != NONE], minlength=count) > 0
    return np.flatnonzero(is_used), np.append(np.cumsum(is_used) - 1, NONE)[numbers]
