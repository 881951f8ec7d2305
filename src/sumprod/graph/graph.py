"""The array-backed graph of a circuit."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, ranges
from sumprod.data.schema import Schema
from sumprod.leaves import Family
from sumprod.wording import listed

INPUT, PRODUCT, SUM, DENSE = range(4)  # the kinds of node; `kind >= SUM` is a sum of either kind
KIND_NAMES = ("leaf", "product", "sum", "dense sum")
IDENTITY = 0  # the map that sends each unit to itself
NONE = -1  # as an index, it selects an entry that is appended for that purpose

Axes = tuple[tuple[int, int], ...]  # (size, stride) pairs, slowest first
ScopeKey = tuple[int, int, int]


class Arrays(NamedTuple):
    """All the structure of a graph, as int64 arrays. Children come before parents, and the root is the last node.

    A node is a vector of `width` units. Unit u of a parent reads, along each edge, the child's unit `offset + map(u)`.

    - An INPUT is `width` leaves of one family over one variable; row u of its block holds the parameters of unit u.
    - A PRODUCT multiplies what its edges read.
    - A SUM adds what its edges read, weighted by row `row_map(u)` of its block, or unweighted if it has no block.
    - A DENSE sum multiplies its one child's whole vector by its block.

    A map writes u in the mixed radix of its axis sizes, slowest first, and adds up digit × stride. It thus describes
    Kronecker products, broadcasts and slices without an index per unit. Nodes that share a block are tied.
    """

    kind: Integers  # by node
    width: Integers
    variable: Integers  # NONE for constants and inner nodes
    family: Integers  # NONE for inner nodes
    block: Integers  # NONE for a node without parameters
    row_map: Integers
    edge_start: Integers  # by node, and one more
    edge_child: Integers  # by edge
    edge_map: Integers
    edge_offset: Integers
    map_start: Integers  # by map, and one more
    axis_size: Integers  # by axis
    axis_stride: Integers
    block_start: Integers  # by block, and one more: where its row-major matrix lies among the parameters
    block_columns: Integers  # by block


class LeafGroup(NamedTuple):
    """All input nodes of one family over one variable."""

    variable: int
    family: Family
    nodes: Integers


def scope_key(scope: int) -> ScopeKey:
    """Return a scope as the key of a dictionary. The bits alone would collide, as their hashes repeat every 61."""
    return scope.bit_count(), scope.bit_length(), scope


def scope_of(positions: Iterable[int]) -> int:
    """Return the scope of the variables at some different positions."""
    return sum(1 << position for position in positions)


def positions_in(scope: int) -> list[int]:
    """Return the positions of the variables in a scope.

    >>> positions_in(0b1010)
    [1, 3]
    """
    if scope.bit_count() == 1:
        return [scope.bit_length() - 1]
    byte_count = (scope.bit_length() + 7) // 8
    packed = np.frombuffer(scope.to_bytes(byte_count, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little")).tolist()


@dataclass(frozen=True, eq=False)
class Graph:
    """The immutable structure of a circuit, without the values of its parameters."""

    schema: Schema
    families: tuple[Family, ...]
    arrays: Arrays

    def __post_init__(self) -> None:
        for array in self.arrays:
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.arrays.kind)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Graph, (self.schema, self.families, self.arrays)

    @property
    def root(self) -> int:
        """The last node."""
        return len(self) - 1

    @cached_property
    def edge_parent(self) -> Integers:
        """The node that each edge belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.arrays.edge_start))

    @cached_property
    def size(self) -> int:
        """The number of edges between units."""
        arrays = self.arrays
        fan_in = np.where(arrays.kind[self.edge_parent] == DENSE, arrays.width[arrays.edge_child], 1)
        return int((arrays.width[self.edge_parent].astype(float) * fan_in).sum())

    @property
    def term_counts(self) -> Integers:
        """By node, how many units each of its own reads: one along each edge, or all of a dense sum's child."""
        return np.where(self.arrays.kind == DENSE, self.row_lengths, np.diff(self.arrays.edge_start))

    @property
    def row_lengths(self) -> Integers:
        """By node, the number of parameters of each unit."""
        return np.append(self.arrays.block_columns, 0)[self.arrays.block]

    @property
    def is_constant(self) -> Flags:
        """Whether each node is an input over no variable."""
        return (self.arrays.kind == INPUT) & (self.arrays.variable == NONE)

    @property
    def is_unnormalisable(self) -> Flags:
        """Whether each node is a constant or a sum without weights, which has no row that could sum to 1."""
        return self.is_constant | ((self.arrays.kind == SUM) & (self.arrays.block == NONE))

    def equals(self, other: "Graph") -> bool:
        """Return whether another graph has the same variables, families and arrays."""
        if self is other:
            return True
        is_alike = self.schema.variables == other.schema.variables and self.families == other.families
        return is_alike and all(map(np.array_equal, self.arrays, other.arrays))

    def edges(self, node: int) -> range:
        """Return the edges of a node."""
        return range(self.arrays.edge_start[node], self.arrays.edge_start[node + 1])

    def children(self, node: int) -> list[int]:
        """Return the child along each edge of a node."""
        arrays = self.arrays
        return arrays.edge_child[arrays.edge_start[node] : arrays.edge_start[node + 1]].tolist()

    def axes(self, index_map: int, width: int) -> Axes:
        """Return the axes of a map that `width` units read through."""
        if index_map == IDENTITY:
            return ((int(width), 1),)
        arrays = self.arrays
        axes = slice(arrays.map_start[index_map], arrays.map_start[index_map + 1])
        return tuple(zip(arrays.axis_size[axes].tolist(), arrays.axis_stride[axes].tolist(), strict=True))

    def mapped(self, index_map: int, width: int) -> Integers:
        """Return where a map sends each of `width` units."""
        if index_map == IDENTITY:
            return np.arange(width)
        arrays = self.arrays
        index = np.zeros(1, np.int64)
        for axis in range(arrays.map_start[index_map], arrays.map_start[index_map + 1]):
            index = np.add.outer(index, np.arange(arrays.axis_size[axis]) * arrays.axis_stride[axis]).ravel()
        return index

    def child_units(self, edge: int) -> Integers:
        """Return the unit of the child that each unit of a product or sum reads along an edge."""
        arrays = self.arrays
        return arrays.edge_offset[edge] + self.mapped(arrays.edge_map[edge], arrays.width[self.edge_parent[edge]])

    def block_of(self, node: int, parameters: Floats) -> Floats:
        """Return a view of the parameter matrix of a node that has one."""
        arrays = self.arrays
        block = arrays.block[node]
        return parameters[arrays.block_start[block] : arrays.block_start[block + 1]].reshape(
            -1, arrays.block_columns[block]
        )

    def sum_weights(self, node: int, parameters: Floats) -> Floats:
        """Return the weights of a sum of either kind, as units by terms."""
        arrays = self.arrays
        if arrays.kind[node] == DENSE:
            return self.block_of(node, parameters)
        if arrays.block[node] == NONE:
            return np.ones((arrays.width[node], len(self.edges(node))))
        return self.block_of(node, parameters)[self.mapped(arrays.row_map[node], arrays.width[node])]

    def rows_of(self, blocks: Integers) -> tuple[Integers, Integers]:
        """Return where among the parameters each row of some blocks starts, and how long it is."""
        arrays = self.arrays
        rows = (arrays.block_start[blocks + 1] - arrays.block_start[blocks]) // arrays.block_columns[blocks]
        lengths = np.repeat(arrays.block_columns[blocks], rows)
        row_numbers = ranges(np.zeros_like(rows), rows)  # within each block
        return np.repeat(arrays.block_start[blocks], rows) + row_numbers * lengths, lengths

    def parameter_index(self, nodes: Integers) -> Integers:
        """Return where the parameters of the units of some like input nodes are, as parameters by units."""
        blocks = self.arrays.block[nodes]
        widths = self.arrays.width[nodes]
        size = self.arrays.block_columns[blocks[0]]
        ends = widths.cumsum()
        shifts = self.arrays.block_start[blocks] - (ends - widths) * size  # from where they would lie end to end
        row_starts = shifts.repeat(widths) + np.arange(0, ends[-1] * size, size)
        return np.arange(size)[:, None] + row_starts

    @cached_property
    def leaf_groups(self) -> list[LeafGroup]:
        """The input nodes, grouped and sorted by variable and then by family."""
        arrays = self.arrays
        nodes = np.flatnonzero(arrays.kind == INPUT)
        keys = arrays.variable[nodes] * len(self.families) + arrays.family[nodes]
        order = np.argsort(keys, kind="stable")
        nodes = nodes[order]
        starts = np.flatnonzero(np.diff(keys[order], prepend=keys.min() - 1))
        variables = arrays.variable[nodes[starts]].tolist()
        families = arrays.family[nodes[starts]].tolist()
        bounds = pairwise([*starts.tolist(), len(nodes)])
        return [
            LeafGroup(variable, self.families[family], nodes[start:stop])
            for variable, family, (start, stop) in zip(variables, families, bounds, strict=True)
        ]

    @cached_property
    def scopes(self) -> list[int]:
        """The variables of each node, as a number whose bit v is set for the variable at position v."""
        arrays = self.arrays
        singles = [*(1 << position for position in range(len(self.schema))), 0]  # and one for NONE
        scopes = [singles[variable] for variable in arrays.variable.tolist()]
        starts = arrays.edge_start.tolist()
        children = arrays.edge_child.tolist()
        shared: dict[ScopeKey, int] = {}  # equal scopes are one object, which matters with thousands of variables
        for node in np.flatnonzero(arrays.kind != INPUT).tolist():
            scope = reduce(or_, map(scopes.__getitem__, children[starts[node] : starts[node + 1]]))
            scopes[node] = shared.setdefault(scope_key(scope), scope)
        return scopes

    @property
    def full_scope(self) -> int:
        """The scope of all the variables of the schema."""
        return (1 << len(self.schema)) - 1

    def names_in(self, scope: int) -> list[str]:
        """Return the names of the variables in a scope."""
        return [self.schema.names[position] for position in positions_in(scope)]

    def describe(self, node: int) -> str:
        """Return words that let a reader find a node, such as "sum node 7 (over age, risk)"."""
        names = listed(self.names_in(self.scopes[node]), 6, ", ")
        return f"{KIND_NAMES[self.arrays.kind[node]]} node {node} (over {names or 'no variable'})"
