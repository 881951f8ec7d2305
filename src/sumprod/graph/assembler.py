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
        self._nodes: list[tuple[int, ...]] = []  # the first six fields of Arrays, and the edge count
        self._edges: list[tuple[int, int, int]] = []
        self._earlier_edges: list[Any] = []  # as columns
        self._families: dict[Family, int] = {}
        self._maps: dict[Axes, int] = {}
        self._known_axes: dict[Axes, tuple[int, int]] = {}  # the map and the width of each
        self._blocks: list[tuple[int, int]] = []
        self._parameters: list[Floats] = [np.empty(0)]

    def width(self, child: int | View) -> int:
        """Return the number of units of a node or a view."""
        return math.prod([size for size, _ in child.axes]) if isinstance(child, View) else self._nodes[child][1]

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
        first, columns = len(self._blocks), matrix.shape[1]
        self._blocks += [(size, columns) for size in (rows * columns).tolist()]
        self._parameters.append(matrix.ravel())
        return np.arange(first, len(self._blocks))

    def input(self, variable: int, family: Family, parameters: ArrayLike | Block) -> int:
        """Add leaves of the variable at a position, one for each row of `parameters`."""
        block = self.block(parameters)
        return self._add(INPUT, block.rows, variable=variable, family=family, block=block.id)

    def inputs(self, variable: int, family: Family, blocks: Integers, widths: Integers) -> range:
        """Add a node for each of some blocks, given by id and number of rows, faster than one `input` each."""
        first, family_id = len(self._nodes), self._families.setdefault(family, len(self._families))
        self._nodes += [(INPUT, width, variable, family_id, b, IDENTITY, 0) for width, b in _records(widths, blocks)]
        return range(first, len(self._nodes))

    def scalar_inputs(self, variable: int, family: Family, parameters: Floats) -> range:
        """Add one single-unit node for each row of `parameters`, faster than one `input` each."""
        first_node, first_block, (count, columns) = len(self._nodes), len(self._blocks), parameters.shape
        self._blocks += [(columns, columns)] * count
        self._parameters.append(parameters.ravel())
        family_id = self._families.setdefault(family, len(self._families))
        self._nodes += [(INPUT, 1, variable, family_id, first_block + leaf, IDENTITY, 0) for leaf in range(count)]
        return range(first_node, first_node + count)

    def indicators(self, variable: int, first: int = 0, width: int | None = None) -> int:
        """Add indicators of `width` states of a discrete variable, from position `first`; by default, of all."""
        width = int(self.schema.state_counts[variable]) - first if width is None else width
        return self._add(INPUT, width, variable=variable, family=Indicator(int(first)))

    def constants(self, values: ArrayLike | Block) -> int:
        """Add one constant unit for each value."""
        return self.input(NONE, Constant(), values if isinstance(values, Block) else np.reshape(values, (-1, 1)))

    def product(self, children: Sequence[int | View]) -> int:
        """Add the unit-by-unit product of children of equal width."""
        return self._add(PRODUCT, self.width(children[0]), children)

    def scalar_products(self, children: Integers) -> range:
        """Add one product for each row of single-unit `children`, faster than one `product` each."""
        first, (count, factors) = len(self._nodes), children.shape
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
        a, first_node, first_block = graph.arrays, len(self._nodes), len(self._blocks)
        axes = list(zip(a.axis_size.tolist(), a.axis_stride.tolist(), strict=True))
        maps = np.array([self._map(tuple(axes[start:stop])) for start, stop in pairwise(a.map_start.tolist())])
        variables = np.array([*(self.schema.positions[name] for name in graph.schema.names), NONE])
        families = np.array([*(self._families.setdefault(own, len(self._families)) for own in graph.families), NONE])
        weights = np.where(a.block == NONE, NONE, a.block + first_block), maps[a.row_map]
        self._nodes += _records(
            a.kind, a.width, variables[a.variable], families[a.family], *weights, np.diff(a.edge_start)
        )
        self._earlier_edges += [_columns(self._edges, 3), [a.edge_child + first_node, maps[a.edge_map], a.edge_offset]]
        self._edges.clear()
        self._blocks += _records(np.diff(a.block_start), a.block_columns)
        self._parameters.append(parameters)
        return len(self._nodes) - 1

    def finish(self) -> tuple[Graph, Floats]:
        """Return the graph and its parameters. They are checked when they become a circuit."""
        *nodes, edge_counts = _columns(self._nodes, 7)
        sizes, block_columns = _columns(self._blocks, 2)
        arrays = Arrays._make(
            [
                *nodes,
                starts_of(edge_counts),
                *np.concatenate([*self._earlier_edges, _columns(self._edges, 3)], axis=1),
                starts_of([0, *map(len, self._maps)]),
                *_columns([axis for axes in self._maps for axis in axes], 2),
                starts_of(sizes),
                block_columns,
            ]
        )
        return Graph(self.schema, tuple(self._families), arrays), np.concatenate(self._parameters)

    def _family_number(self, family: Family) -> int:
        return self._families.setdefault(family, len(self._families))

    def _map(self, axes: Axes) -> int:
        """Return the number of a map, with its axes merged wherever one continues the next."""
        return (self._known_axes.get(axes) or self._learn_axes(axes))[0]

    def _learn_axes(self, axes: Axes) -> tuple[int, int]:
        merged: list[tuple[int, int]] = []
        for size, stride in axes:
            if merged and merged[-1][1] == size * stride:
                merged[-1] = (merged[-1][0] * size, stride)
            elif size != 1:
                merged.append((size, stride))
        is_identity = not merged or (len(merged) == 1 and merged[0][1] == 1)
        number = IDENTITY if is_identity else self._maps.setdefault(tuple(merged), len(self._maps) + 1)
        return self._known_axes.setdefault(axes, (number, math.prod(size for size, _ in axes)))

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
        edges = []
        for child in children:
            if isinstance(child, View):
                index_map, size = self._known_axes.get(child.axes) or self._learn_axes(child.axes)
                edges.append((child.node, index_map, child.offset))
            else:
                size = self._nodes[child][1]
                edges.append((child, IDENTITY, 0))
            if size != width and kind != DENSE:
                raise StructureError(f"The children of node {len(self._nodes)} differ in width.")
        self._edges += edges
        family_id = NONE if family is None else self._families.setdefault(family, len(self._families))
        self._nodes.append((kind, width, variable, family_id, block, row_map, len(children)))
        return len(self._nodes) - 1


def _columns(records: Sequence[tuple[int, ...]], count: int) -> Integers:
    return np.fromiter(chain.from_iterable(records), np.int64, len(records) * count).reshape(-1, count).T.copy()


def _records(*columns: Integers) -> Iterable[Any]:
    return zip(*(column.tolist() for column in columns), strict=True)
