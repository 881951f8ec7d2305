"""Building a graph node by node, as learners, compilers and readers do."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.data.schema import Schema
from sumprod.data.variables import Variable
from sumprod.errors import StructureError
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, PRODUCT, SUM, Arrays, Axes, Graph
from sumprod.leaves import Constant, Family, Indicator


class View(NamedTuple):
    """A strided reading of a node's units. The sizes of the axes multiply to the width of the parent that reads it.

    `View(a, ((3, 1), (2, 0)))` and `View(b, ((3, 0), (2, 1)))` are the two sides of a Kronecker product, and
    `View(a, (), 2)` is unit 2 alone.
    """

    node: int
    axes: Axes
    offset: int = 0


class Block(NamedTuple):
    """A matrix of parameters. Nodes that are given the same block are tied."""

    id: int
    rows: int


class Assembler:
    """Collects nodes, children first. Each method returns the new node's number; the last node is the root.

    >>> from sumprod import Binary, Circuit, leaves
    >>> assembler = Assembler([Binary("coin")])
    >>> coins = assembler.input(0, leaves.Categorical(), [[0.9, 0.1], [0.5, 0.5]])
    >>> root = assembler.dense(coins, [[0.5, 0.5]])
    >>> round(Circuit.from_graph(*assembler.finish()).prob({"coin": 1}), 6)
    0.3
    """

    def __init__(self, variables: Iterable[Variable] | Schema) -> None:
        self.schema = variables if isinstance(variables, Schema) else Schema(variables)
        self._nodes: list[tuple[int, ...]] = []  # kind, width, variable, family, block, row map, number of edges
        self._edges: list[tuple[int, int, int]] = []  # child, map, offset
        self._earlier_edges: list[Any] = []  # the same for included graphs and all before them, as columns
        self._families: dict[Family, int] = {}
        self._maps: dict[Axes, int] = {}
        self._known_axes: dict[Axes, tuple[int, int]] = {}  # the map and the width of each
        self._blocks: list[tuple[int, int]] = []  # size, columns
        self._parameters: list[Floats] = [np.empty(0)]

    def width(self, child: int | View) -> int:
        """Return the number of units of a node or a view."""
        if isinstance(child, View):
            return math.prod([size for size, _ in child.axes])
        return self._nodes[child][1]

    def block(self, matrix: ArrayLike | Block) -> Block:
        """Add a matrix of parameters; a vector is one row."""
        if isinstance(matrix, Block):
            return matrix
        values = np.array(matrix, np.float64, ndmin=2, copy=None)
        self._blocks.append((values.size, values.shape[-1]))
        self._parameters.append(values.ravel())
        return Block(len(self._blocks) - 1, math.prod(values.shape[:-1]))

    def blocks(self, matrix: Floats, rows: Integers) -> Integers:
        """Add a matrix as consecutive blocks, with some number of rows in each, and return their ids."""
        first = len(self._blocks)
        columns = matrix.shape[1]
        self._blocks += [(size, columns) for size in (rows * columns).tolist()]
        self._parameters.append(matrix.ravel())
        return np.arange(first, len(self._blocks))

    def input(self, variable: int, family: Family, parameters: ArrayLike | Block) -> int:
        """Add leaves of the variable at a position, one for each row of `parameters`."""
        block = self.block(parameters)
        return self._add(INPUT, block.rows, variable=variable, family=family, block=block.id)

    def inputs(self, variable: int, family: Family, blocks: Integers, widths: Integers) -> range:
        """Add a node for each of some blocks, given by id and number of rows, faster than one `input` each."""
        first = len(self._nodes)
        family_id = self._family_number(family)
        self._nodes += [
            (INPUT, width, variable, family_id, block, IDENTITY, 0) for width, block in _records(widths, blocks)
        ]
        return range(first, len(self._nodes))

    def scalar_inputs(self, variable: int, family: Family, parameters: Floats) -> range:
        """Add one single-unit node for each row of `parameters`, faster than one `input` each."""
        first_node = len(self._nodes)
        first_block = len(self._blocks)
        (count, columns) = parameters.shape
        self._blocks += [(columns, columns)] * count
        self._parameters.append(parameters.ravel())
        family_id = self._family_number(family)
        self._nodes += [(INPUT, 1, variable, family_id, first_block + leaf, IDENTITY, 0) for leaf in range(count)]
        return range(first_node, first_node + count)

    def indicators(self, variable: int, first: int = 0, width: int | None = None) -> int:
        """Add indicators of `width` states of a discrete variable, from position `first`; by default, of all."""
        if width is None:
            width = int(self.schema.state_counts[variable]) - first
        return self._add(INPUT, width, variable=variable, family=Indicator(int(first)))

    def constants(self, values: ArrayLike | Block) -> int:
        """Add one constant unit for each value."""
        return self.input(NONE, Constant(), values if isinstance(values, Block) else np.reshape(values, (-1, 1)))

    def product(self, children: Sequence[int | View]) -> int:
        """Add the unit-by-unit product of children of equal width."""
        return self._add(PRODUCT, self.width(children[0]), children)

    def scalar_products(self, children: Integers) -> range:
        """Add one product for each row of single-unit `children`, faster than one `product` each."""
        first = len(self._nodes)
        (count, factors) = children.shape
        self._edges += [(child, IDENTITY, 0) for child in children.ravel().tolist()]
        self._nodes += [(PRODUCT, 1, NONE, NONE, NONE, IDENTITY, factors)] * count
        return range(first, first + count)

    def sum(self, children: Sequence[int | View], weights: ArrayLike | Block | None, rows: Axes | None = None) -> int:
        """Add the unit-by-unit weighted sum of children of equal width, or with no weights their plain sum.

        `weights` has a column per child, and one row for all units or a row for each; otherwise `rows` maps units to
        rows.
        """
        width = self.width(children[0])
        if weights is None:
            return self._add(SUM, width, children)
        block = self.block(weights)
        if rows is None:
            rows = ((width, int(block.rows > 1)),)
        return self._add(SUM, width, children, block=block.id, row_map=self._map(rows))

    def dense(self, child: int, weights: ArrayLike | Block) -> int:
        """Add the product of a matrix, as outputs by inputs, and a child's whole vector."""
        block = self.block(weights)
        return self._add(DENSE, block.rows, [child], block=block.id)

    def include(self, graph: Graph, parameters: Floats) -> int:
        """Add a copy of a whole graph, whose variables go by name, and return its root."""
        old = graph.arrays
        first_node = len(self._nodes)
        axes = list(zip(old.axis_size.tolist(), old.axis_stride.tolist(), strict=True))
        new_maps = np.array([self._map(tuple(axes[start:stop])) for start, stop in pairwise(old.map_start.tolist())])
        new_variables = np.array([*(self.schema.positions[name] for name in graph.schema.names), NONE])
        new_families = np.array([*map(self._family_number, graph.families), NONE])
        self._nodes += _records(
            old.kind,
            old.width,
            new_variables[old.variable],
            new_families[old.family],
            np.where(old.block == NONE, NONE, old.block + len(self._blocks)),
            new_maps[old.row_map],
            np.diff(old.edge_start),
        )
        self._earlier_edges.append(_columns(self._edges, 3))
        self._earlier_edges.append([old.edge_child + first_node, new_maps[old.edge_map], old.edge_offset])
        self._edges.clear()
        self._blocks += _records(np.diff(old.block_start), old.block_columns)
        self._parameters.append(parameters)
        return len(self._nodes) - 1

    def finish(self) -> tuple[Graph, Floats]:
        """Return the graph and its parameters. They are checked when they become a circuit."""
        kind, width, variable, family, block, row_map, edge_counts = _columns(self._nodes, 7)
        edge_child, edge_map, edge_offset = np.concatenate([*self._earlier_edges, _columns(self._edges, 3)], axis=1)
        axis_size, axis_stride = _columns([axis for axes in self._maps for axis in axes], 2)
        block_sizes, block_columns = _columns(self._blocks, 2)
        arrays = Arrays(
            kind=kind,
            width=width,
            variable=variable,
            family=family,
            block=block,
            row_map=row_map,
            edge_start=starts_of(edge_counts),
            edge_child=edge_child,
            edge_map=edge_map,
            edge_offset=edge_offset,
            map_start=starts_of([0, *map(len, self._maps)]),  # IDENTITY has no axes
            axis_size=axis_size,
            axis_stride=axis_stride,
            block_start=starts_of(block_sizes),
            block_columns=block_columns,
        )
        return Graph(self.schema, tuple(self._families), arrays), np.concatenate(self._parameters)

    def _family_number(self, family: Family) -> int:
        return self._families.setdefault(family, len(self._families))

    def _map(self, axes: Axes) -> int:
        """Return the number of a map."""
        number, _ = self._known_axes.get(axes) or self._add_map(axes)
        return number

    def _add_map(self, axes: Axes) -> tuple[int, int]:
        """Return the number and the width of a map, with its axes merged wherever one continues the next."""
        merged: list[tuple[int, int]] = []
        for size, stride in axes:
            if merged and merged[-1][1] == size * stride:
                merged[-1] = (merged[-1][0] * size, stride)
            elif size != 1:
                merged.append((size, stride))
        is_identity = not merged or (len(merged) == 1 and merged[0][1] == 1)
        number = IDENTITY if is_identity else self._maps.setdefault(tuple(merged), len(self._maps) + 1)
        self._known_axes[axes] = number, math.prod(size for size, _ in axes)
        return self._known_axes[axes]

    def _add(
        self,
        kind: int,
        width: int,
        children: Sequence[int | View] = (),
        *,
        variable: int = NONE,
        family: Family | None = None,
        block: int = NONE,
        row_map: int = IDENTITY,
    ) -> int:
        """Append a node and its edges, and return its number."""
        edges = []
        for child in children:
            if isinstance(child, View):
                index_map, size = self._known_axes.get(child.axes) or self._add_map(child.axes)
                edges.append((child.node, index_map, child.offset))
            else:
                size = self._nodes[child][1]
                edges.append((child, IDENTITY, 0))
            if size != width and kind != DENSE:
                raise StructureError(f"The children of node {len(self._nodes)} differ in width.")
        self._edges += edges
        family_id = NONE if family is None else self._family_number(family)
        self._nodes.append((kind, width, variable, family_id, block, row_map, len(children)))
        return len(self._nodes) - 1


def _columns(records: Sequence[tuple[int, ...]], count: int) -> Integers:
    return np.fromiter(chain.from_iterable(records), np.int64, len(records) * count).reshape(-1, count).T.copy()


def _records(*columns: Integers) -> Iterable[Any]:
    return zip(*(column.tolist() for column in columns), strict=True)
