"""Reading a graph that variable elimination made as the product of tables that it computes.

Going down from the root, each sum fixes the state of the variable whose indicator it multiplies in. The states that
hold on every path to a parameter say which entry of which table it is. The strides show this without visiting units.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sumprod.arrays import Integers, starts_of
from sumprod.errors import StructureError
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, SUM, Graph
from sumprod.leaves import Indicator

# What the number of a unit says: for each sum above it that matters, how far one branch of that sum moves the number.
_Strides = dict[int, int]


class Tables(NamedTuple):
    """The variables along each table's axes, with where it starts among the parameters, and the elimination order."""

    blocks: list[tuple[tuple[int, ...], int]]
    order: list[int]


class Factors(NamedTuple):
    """The same for kernels. Variables are numbered in that order, and factor v is the indicators of variable v."""

    position: Integers  # by variable
    size: Integers
    use_start: Integers  # by variable, and one more
    use_table: Integers
    start: Integers  # by factor: among the atoms for indicators, and among the parameters for tables
    axis_start: Integers  # by factor, and one more
    axis_variable: Integers  # rising within each factor
    axis_stride: Integers
    largest: int  # the entries of the largest factor


_tables: WeakKeyDictionary[Graph, Tables] = WeakKeyDictionary()


def read_tables(graph: Graph) -> Tables:
    """Return the tables of a graph, or raise `StructureError` at a node that variable elimination would not make."""
    if graph not in _tables:
        _tables[graph] = _read(graph)
    return _tables[graph]


def factors_of(graph: Graph) -> Factors:
    """Return the tables of a graph as arrays."""
    (blocks, order), sizes = read_tables(graph), graph.schema.state_counts.tolist()
    number, first_atom = np.argsort(order).tolist(), starts_of(sizes).tolist()
    factors = [*(((position,), first_atom[position]) for position in order), *blocks]
    axes = [
        sorted((number[v], math.prod(sizes[u] for u in scope[axis + 1 :])) for axis, v in enumerate(scope))
        for scope, _ in factors
    ]
    variable, stride = np.array([axis for own in axes for axis in own]).T.copy()
    owner = np.repeat(np.arange(len(factors)), list(map(len, axes)))[len(order) :]
    return Factors(
        np.array(order),
        np.array(sizes)[order],
        starts_of(np.bincount(variable[len(order) :], minlength=len(order))),
        owner[np.argsort(variable[len(order) :], kind="stable")],
        np.array([start for _, start in factors]),
        starts_of(list(map(len, axes))),
        variable,
        stride,
        max(math.prod(sizes[v] for v in scope) for scope, _ in factors),
    )


def _read(graph: Graph) -> Tables:
    a = graph.arrays

    def require(holds: bool, node: int) -> None:
        if not holds:
            raise StructureError(f"The {graph.describe(node)} is not a step of variable elimination.")

    def axes_of(strides: _Strides, units: int, node: int) -> list[int]:
        """Return the sums along the axes of a node or block, which they must cover exactly once."""
        sums, covered = sorted(strides, key=strides.__getitem__), 1
        for above in sums:
            require(strides[above] == covered, node)
            covered *= branches[above]
        require(covered == units, node)
        return sums[::-1]

    def through(index_map: int, strides: _Strides, node: int) -> _Strides:
        if index_map == IDENTITY:
            return dict(strides)
        span = slice(a.map_start[index_map], a.map_start[index_map + 1])
        mapped: _Strides = {}
        place = 1
        for size, step in zip(a.axis_size[span].tolist()[::-1], a.axis_stride[span].tolist()[::-1], strict=True):
            require(place in strides.values(), node)  # no axis of the map starts within a variable
            mapped |= {s: own // place * step for s, own in strides.items() if step and place <= own < place * size}
            place *= size
        return mapped

    branches = np.diff(a.edge_start).tolist()
    strides_of: dict[int, _Strides] = {graph.root: {}}
    variable_of: dict[int, int] = {}  # by sum
    blocks = []
    for node in range(graph.root, -1, -1):
        strides, kind, block = strides_of.pop(node), a.kind[node], a.block[node]
        sums = axes_of(strides, a.width[node], node)
        require(kind != DENSE, node)
        if kind == INPUT and a.variable[node] != NONE:
            require(graph.families[a.family[node]] == Indicator(0), node)
            require(a.width[node] == graph.schema.state_counts[a.variable[node]] and len(sums) < 2, node)
            for above in sums:
                require(above not in variable_of, node)
                variable_of[above] = int(a.variable[node])
        elif block != NONE:
            if kind == SUM:
                rows = through(a.row_map[node], strides, node)
                sums = [*axes_of(rows, np.diff(a.block_start[block : block + 2])[0] // branches[node], node), node]
            blocks.append((sums, int(a.block_start[block])))
        edges = slice(a.edge_start[node], a.edge_start[node + 1])
        reads = list(zip(*(part[edges].tolist() for part in (a.edge_child, a.edge_map, a.edge_offset)), strict=True))
        if kind == SUM:
            child, index_map, step = reads[min(1, len(reads) - 1)]
            require(step > 0 and reads == [(child, index_map, step * state) for state in range(len(reads))], node)
            require(child not in strides_of, child)
            strides_of[child] = through(index_map, strides, node) | {node: step}
        else:
            for child, index_map, offset in reads:
                require(child not in strides_of and offset == 0, child)
                strides_of[child] = through(index_map, strides, node)
    steps = np.flatnonzero(a.kind == SUM).tolist()
    for node in steps:
        require(node in variable_of, node)
    order = [*np.flatnonzero(graph.schema.state_counts == 1).tolist(), *map(variable_of.__getitem__, steps)]
    return Tables([(tuple(map(variable_of.__getitem__, sums)), start) for sums, start in blocks], order)
