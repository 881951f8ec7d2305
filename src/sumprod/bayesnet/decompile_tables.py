"""Finding each table among the parameters of a circuit that was compiled in any order.

Going down from the root, each sum fixes the state of the variable whose indicator it multiplies in. The states that
hold on every path to a parameter are those of one family, so each block gives one set of variables. A set with exactly
one variable that has no table yet is that variable's family, and repeating this orients the whole graph.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Integers
from sumprod.bayesnet.causal_claim import assume_causal, is_causal
from sumprod.bayesnet.decompile_units import ROUNDING
from sumprod.circuit import Circuit
from sumprod.errors import StructureError
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, SUM, Graph
from sumprod.leaves import Indicator

# What the number of a unit says: for each sum above it that matters, how far one branch of that sum moves the number.
_Strides = dict[int, int]


class Site(NamedTuple):
    """Where a variable's table lies: `circuit.parameters[index]` has the parents' axes first and the child's last."""

    parents: tuple[str, ...]
    index: Integers  # type: ignore[assignment]


_sites: WeakKeyDictionary[Graph, dict[str, Site]] = WeakKeyDictionary()


def find_tables(circuit: Circuit) -> Mapping[str, Site]:
    """Return the site of each table in a compiled network. A variable with one state has none, and is no parent."""
    graph = circuit.graph
    if graph not in _sites:
        _sites[graph] = _oriented(graph, _blocks(graph))
    for name, site in _sites[graph].items():
        if np.abs(circuit.parameters[site.index].sum(axis=-1) - 1).max() > ROUNDING:
            raise _not_compiled(f"the rows of the table of {name} do not sum to 1")
    return _sites[graph]


def has_tables(circuit: Circuit) -> bool:
    """Return whether a circuit is a compiled network."""
    try:
        find_tables(circuit)
    except StructureError:
        return False
    return True


def with_tables(circuit: Circuit, tables: Mapping[str, ArrayLike]) -> Circuit:
    """Return a compiled network with some tables replaced, each in the layout of its site, and the same arrows."""
    sites, parameters = find_tables(circuit), circuit.parameters.copy()
    for name, table in tables.items():
        if circuit.schema.state_counts[circuit.schema.find(name)] > 1:
            parameters[sites[name].index] = np.reshape(table, sites[name].index.shape)
    changed = circuit.with_parameters(parameters)
    return assume_causal(changed) if is_causal(circuit) else changed


def _not_compiled(reason: str) -> StructureError:
    return StructureError(f"The circuit is not a compiled Bayesian network: {reason}.")


def _blocks(graph: Graph) -> list[tuple[tuple[int, ...], int]]:
    """Return the variables along the axes of each block, and where it starts."""
    a = graph.arrays

    def require(holds: bool, node: int) -> None:
        if not holds:
            raise _not_compiled(f"the {graph.describe(node)} is not a step of variable elimination")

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
            blocks.append((sums, int(a.block_start[block]), node))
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
    for node in np.flatnonzero(a.kind == SUM).tolist():
        require(node in variable_of, node)
    if len(blocks) > len(a.block_columns):
        raise _not_compiled("some of its tables are tied")
    return [(tuple(variable_of[above] for above in sums), start) for sums, start, _ in blocks]


def _oriented(graph: Graph, blocks: list[tuple[tuple[int, ...], int]]) -> dict[str, Site]:
    names, sizes = graph.schema.names, graph.schema.state_counts.tolist()
    unclaimed = [set(scope) for scope, _ in blocks]
    blocks_of: list[list[int]] = [[] for _ in names]
    for block, (scope, _) in enumerate(blocks):
        for variable in scope:
            blocks_of[variable].append(block)
    sites, ready = {}, [block for block, scope in enumerate(unclaimed) if len(scope) == 1]
    for block in ready:
        if not unclaimed[block]:
            break
        (child,), (scope, start) = unclaimed[block], blocks[block]
        shape = [sizes[variable] for variable in scope]
        index = np.moveaxis(np.arange(start, start + math.prod(shape)).reshape(shape), scope.index(child), -1)
        index.flags.writeable = False
        sites[child] = Site(tuple(names[variable] for variable in scope if variable != child), index)
        for other in blocks_of[child]:
            unclaimed[other].remove(child)
            if len(unclaimed[other]) == 1:
                ready.append(other)
    if not len(sites) == len(blocks) == sum(size > 1 for size in sizes):
        raise _not_compiled("its factors are not one table for each variable, given its parents")
    return {names[child]: sites[child] for child in sorted(sites)}
