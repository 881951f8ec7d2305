"""Making new graphs from old ones. A graph is checked only when it becomes a circuit.

Node by node, a `Copier` brings the nodes of an old graph into a `Writer`. All nodes at once, `edited`, `with_blocks`,
`rewired` and `trimmed` change a graph's arrays.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import LOG_RANGE, Flags, Floats, Integers, ranges, starts_of
from sumprod.graph.assembler import Assembler, Block, View
from sumprod.graph.graph import IDENTITY, NONE, PRODUCT, Arrays, Axes, Graph
from sumprod.graph.units import nodes_below
from sumprod.leaves import Constant

Copies = Sequence[int] | Mapping[int, int]  # by old node: the new node that stands for it

_LOG_STEP = 512.0  # a power of two within LOG_RANGE, so that dividing by it is exact


class Writer(Assembler):
    """An assembler that takes numbers of any size, and nodes that turn out not to be needed."""

    def exponentials(self, logs: Floats) -> int:
        """Add the constants exp(logs). Those that no float can hold are built by squaring and multiplying."""
        if len(logs) == 1 and abs(logs[0]) <= LOG_RANGE:
            return self.scalar_inputs(NONE, Constant(), np.exp(logs)[None])[0]
        is_far = _is_beyond_floats(logs)
        if not is_far.any():
            return self.constants(np.exp(logs))
        steps = np.trunc(np.where(is_far, logs, 0.0) / _LOG_STEP)
        power = NONE  # exp(_LOG_STEP × the bits of `steps` so far)
        for bit in range(int(np.log2(np.abs(steps).max())), -1, -1):
            digits = np.fmod(np.trunc(steps / 2.0**bit), 2)
            factor = self.constants(np.exp(_LOG_STEP * digits))
            power = factor if power == NONE else self.product([power, power, factor])
        return self.product([power, self.constants(np.exp(logs - _LOG_STEP * steps))])

    def scalars(self, logs: Floats) -> Integers:
        """Add a node of one unit for each of the constants exp(logs)."""
        nodes = np.empty(len(logs), np.int64)
        is_far = _is_beyond_floats(logs)
        if not is_far.all():
            nodes[~is_far] = self.scalar_inputs(NONE, Constant(), np.exp(logs[~is_far, None]))
        nodes[is_far] = [self.exponentials(single) for single in logs[is_far, None]]
        return nodes

    def scaled(self, child: int | View, logs: Floats | float) -> int:
        """Return a node that is a child times exp(logs), with one log for all units or one for each."""
        logs = np.ravel(logs)
        if not logs.any():
            return self.joined([child])
        stride = int(len(logs) > 1)
        return self.product([child, View(self.exponentials(logs), ((self.width(child), stride),))])

    def joined(self, factors: Sequence[int | View]) -> int:
        """Return the product of some factors, which is no new node if they are just all the units of one."""
        if len(factors) == 1:
            (only,) = factors
            if not isinstance(only, View):
                return only
            if self._map(only.axes) == IDENTITY and self.width(only) == self.width(only.node):
                return only.node
        return self.product(factors)

    def below(self, root: int) -> tuple[Graph, Floats]:
        """Return the graph and the parameters from a root down."""
        return trimmed(*self.finish(), root)


def _is_beyond_floats(logs: Floats) -> Flags:
    return (np.abs(logs) > LOG_RANGE) & (logs > -np.inf)


def kronecker(assembler: Assembler, first: int, second: int) -> int:
    """Add the products of all pairs of units of two nodes, those of the second varying fastest."""
    slow = assembler.width(first)
    fast = assembler.width(second)
    return assembler.product([View(first, ((slow, 1), (fast, 0))), View(second, ((slow, 0), (fast, 1)))])


class Copier:
    """Copies the nodes of an old graph into an assembler, with ties kept. Variables go by name.

    It holds the graph as lists and copies whole records, which is several times faster for many small nodes.
    """

    def __init__(self, graph: Graph, parameters: Floats, assembler: Assembler) -> None:
        self.graph = graph
        self.parameters = parameters
        self._assembler = assembler
        # The new position of each old variable, and a last entry that NONE selects.
        self.positions = [*(assembler.schema.positions.get(name, NONE) for name in graph.schema.names), NONE]
        self._lists: Any = Arrays._make(array.tolist() for array in graph.arrays)
        self._axes = [graph.axes(index_map, 1) for index_map in range(len(graph.arrays.map_start) - 1)]
        self._new_families = {NONE: NONE}
        self._new_blocks: dict[int, Block] = {}

    @cached_property
    def _new_maps(self) -> list[int]:
        return list(map(self._assembler._map, self._axes))

    def views(self, node: int, copies: Copies | None = None) -> list[View]:
        """Return what a product or a sum reads along each edge, from the old children or from their copies."""
        old = self._lists
        whole = ((old.width[node], 1),)
        views = []
        for edge in range(old.edge_start[node], old.edge_start[node + 1]):
            child = old.edge_child[edge]
            axes = whole if old.edge_map[edge] == IDENTITY else self._axes[old.edge_map[edge]]
            views.append(View(child if copies is None else copies[child], axes, old.edge_offset[edge]))
        return views

    def rows(self, node: int) -> Axes:
        """Return the map from the units of a sum to the rows of its weights."""
        old = self._lists
        return ((old.width[node], 1),) if old.row_map[node] == IDENTITY else self._axes[old.row_map[node]]

    def matrix(self, node: int) -> Floats:
        """Return the parameters of a node that has some."""
        return self._matrix_of(self._lists.block[node])

    def block(self, node: int) -> Block | None:
        """Return the copy of a node's block, if it has one."""
        old_block = self._lists.block[node]
        return None if old_block == NONE else self._copied_block(old_block)

    def copy_blocks(self) -> None:
        """Copy all blocks now, so that the parameters keep their order."""
        for old_block in range(len(self._lists.block_columns)):
            self._copied_block(old_block)

    def copy(self, node: int, copies: Copies) -> int:
        """Add a copy of a node, given for each of its children a new node of the same width."""
        old = self._lists
        assembler = self._assembler
        block = self.block(node)
        maps = self._new_maps
        edges = range(old.edge_start[node], old.edge_start[node + 1])
        if edges:
            assembler._edges += [(copies[old.edge_child[e]], maps[old.edge_map[e]], old.edge_offset[e]) for e in edges]
        family = old.family[node]
        if family not in self._new_families:
            self._new_families[family] = assembler._family_number(self.graph.families[family])
        record = (
            old.kind[node],
            old.width[node],
            self.positions[old.variable[node]],
            self._new_families[family],
            NONE if block is None else block.id,
            maps[old.row_map[node]],
            len(edges),
        )
        assembler._nodes.append(record)
        return len(assembler._nodes) - 1

    def _matrix_of(self, old_block: int) -> Floats:
        old = self._lists
        values = self.parameters[old.block_start[old_block] : old.block_start[old_block + 1]]
        return values.reshape(-1, old.block_columns[old_block])

    def _copied_block(self, old_block: int) -> Block:
        if old_block not in self._new_blocks:
            self._new_blocks[old_block] = self._assembler.block(self._matrix_of(old_block))
        return self._new_blocks[old_block]


class IncludedCopier(Copier):
    """A copier that first includes the whole old graph, whose node n is then `start + n`. Finish with `below`."""

    def __init__(self, graph: Graph, parameters: Floats, writer: Writer) -> None:
        super().__init__(graph, parameters, writer)
        self._first_block = len(writer._blocks)
        self.start = writer.include(graph, parameters) - graph.root

    def _copied_block(self, old_block: int) -> Block:
        size, columns = self._assembler._blocks[self._first_block + old_block]
        return Block(self._first_block + old_block, size // columns)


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
        more = Edges(parents, children, map=np.full_like(parents, IDENTITY), offset=np.zeros_like(parents))
        return Edges._make(map(np.append, self, more))


def edited(graph: Graph, **arrays: Integers) -> Graph:
    """Return a graph with some of its arrays replaced."""
    return Graph(graph.schema, graph.families, graph.arrays._replace(**arrays))


def with_blocks(graph: Graph, nodes: Integers, rows: Integers, columns: Integers) -> Graph:
    """Return a graph in which some nodes have new blocks of some shapes, whose parameters follow all the old ones."""
    old = graph.arrays
    block = old.block.copy()
    block[nodes] = len(old.block_columns) + np.arange(len(nodes))
    return edited(
        graph,
        block=block,
        block_start=np.append(old.block_start, old.block_start[-1] + np.cumsum(rows * columns)),
        block_columns=np.append(old.block_columns, columns),
    )


def rewired(graph: Graph, parameters: Floats, edges: Edges, root: int) -> tuple[Graph, Floats]:
    """Return a graph with other edges from a root down, without the products that only repeat their one child."""
    old = graph.arrays
    edges = edges.take(np.argsort(edges.parent, kind="stable"))
    fan_in = np.bincount(edges.parent, minlength=len(graph))
    reads_whole_child = (edges.map == IDENTITY) & (old.width[edges.parent] == old.width[edges.child])
    has_one_factor = (old.kind == PRODUCT) & (fan_in == 1)
    repeats = edges.take(reads_whole_child & has_one_factor[edges.parent])
    stand_in = np.arange(len(graph))
    stand_in[repeats.parent] = repeats.child
    while (stand_in[stand_in] != stand_in).any():  # a chain of such products
        stand_in = stand_in[stand_in]
    graph = edited(
        graph,
        edge_start=starts_of(fan_in),
        edge_child=stand_in[edges.child],
        edge_map=edges.map,
        edge_offset=edges.offset,
    )
    return trimmed(graph, parameters, int(stand_in[root]))


def trimmed(graph: Graph, parameters: Floats, root: int) -> tuple[Graph, Floats]:
    """Return a graph without the nodes that are not below a root, and without their parameters."""
    old = graph.arrays
    all_have_parents = np.bincount(old.edge_child, minlength=len(graph))[:-1].all()
    nodes = np.arange(len(graph)) if root == graph.root and all_have_parents else nodes_below(graph, root)
    kept_blocks, block = _renumbered(old.block[nodes], len(old.block_columns))
    keeps_all_blocks = len(kept_blocks) == len(old.block_columns)
    if len(nodes) == len(graph) and keeps_all_blocks:
        return graph, parameters

    kept_families, family = _renumbered(old.family[nodes], len(graph.families))
    new_number = np.empty(len(graph), np.int64)
    new_number[nodes] = np.arange(len(nodes))
    fan_in = np.diff(old.edge_start)[nodes]
    edges = ranges(old.edge_start[nodes], fan_in)
    block_sizes = np.diff(old.block_start)
    arrays = old._replace(
        kind=old.kind[nodes],
        width=old.width[nodes],
        variable=old.variable[nodes],
        family=family,
        block=block,
        row_map=old.row_map[nodes],
        edge_start=starts_of(fan_in),
        edge_child=new_number[old.edge_child[edges]],
        edge_map=old.edge_map[edges],
        edge_offset=old.edge_offset[edges],
        block_start=starts_of(block_sizes[kept_blocks]),
        block_columns=old.block_columns[kept_blocks],
    )
    if not keeps_all_blocks:
        is_kept = np.bincount(kept_blocks, minlength=len(block_sizes)) > 0
        parameters = parameters[is_kept.repeat(block_sizes)]
    return Graph(graph.schema, tuple(graph.families[number] for number in kept_families), arrays), parameters


def _renumbered(numbers: Integers, count: int) -> tuple[Integers, Integers]:
    """Return which of `count` things some numbers name, and each number as a position among those. NONE stays."""
    is_used = np.bincount(numbers[numbers != NONE], minlength=count) > 0
    return np.flatnonzero(is_used), np.append(np.cumsum(is_used) - 1, NONE)[numbers]
