"""The checks that every circuit passes when it is made. After them, no index can take a kernel out of bounds."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.errors import InputError, LimitError, StructureError
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, PRODUCT, SUM, Arrays, Graph, LeafGroup
from sumprod.leaves import Distribution, Family, Histogram, Indicator
from sumprod.limits import MAX_SIZE, MAX_VARIABLES

_FEW_PARAMETERS = 2000


def check_graph(graph: Graph) -> None:
    """Raise unless the arrays are consistent and the graph is smooth and decomposable over all its variables."""
    _check_arrays(graph)
    _check_maps(graph)
    _check_blocks(graph)
    _check_leaves(graph)
    _check_scopes(graph)


def check_parameters(graph: Graph, parameters: Floats) -> None:
    """Raise unless every weight and every leaf's parameters are allowed."""
    a = graph.arrays
    if parameters.shape != (a.block_start[-1],):
        raise InputError(f"The circuit has {a.block_start[-1]} parameters, not an array of shape {parameters.shape}.")
    sums = np.flatnonzero((a.kind != INPUT) & (a.block != NONE))
    if len(parameters):
        least, greatest = (extreme.reduceat(parameters, a.block_start[:-1]) for extreme in (np.minimum, np.maximum))
        if len(wrong := np.flatnonzero(~(np.isfinite(least) & np.isfinite(greatest)))):
            raise InputError(f"A parameter of {graph.describe(int(np.argmax(a.block == wrong[0])))} is not finite.")
        if len(wrong := sums[least[a.block[sums]] < 0]):
            raise InputError(f"A weight of {graph.describe(wrong[0])} is negative.")
    for position, family, nodes in _leaves_to_check(graph):
        values = graph.block_of(nodes[0], parameters).T if len(nodes) == 1 else parameters[graph.parameter_index(nodes)]
        valid, need = family.is_valid(values), family.requirement
        if valid.all() and position != NONE:
            variable = graph.schema.variables[position]
            valid, need = family.respects(variable, values), f"to stay within the values of {variable.name}"
        if not np.all(valid):
            unit = int(np.argmin(valid))
            node = np.repeat(nodes, a.width[nodes])[unit]
            raise InputError(
                f"The {graph.describe(node)} needs {need}, but its parameters are {values[:8, unit].tolist()}."
            )


def _leaves_to_check(graph: Graph) -> Iterator[LeafGroup]:
    """Yield the leaves that have parameters. Small groups that do not depend on their variable come joined."""
    a, alike = graph.arrays, defaultdict(list)
    for group in graph.leaf_groups:
        if (block := a.block[first := group.nodes[0]]) == NONE:
            continue
        is_small = len(group.nodes) * (a.block_start[block + 1] - a.block_start[block]) < _FEW_PARAMETERS
        if is_small and type(group.family).respects is Family.respects:
            alike[a.family[first], a.block_columns[block]].append(group.nodes)
        else:
            yield group
    for (family, _), parts in alike.items():
        yield LeafGroup(NONE, graph.families[family], np.concatenate(parts))


def _require(holds: Any, what: str) -> None:
    if not np.all(holds):
        raise StructureError(f"The circuit is malformed: {what}.")


def _within(values: Integers, low: int, stop: Any) -> Any:
    return (values >= low) & (values < stop)


def _are_starts(starts: Integers, total: int) -> bool:
    return len(starts) > 0 and starts[0] == 0 and starts[-1] == total and bool((starts[:-1] <= starts[1:]).all())


def _check_arrays(graph: Graph) -> None:
    a = graph.arrays
    _require([array.dtype == np.int64 and array.ndim == 1 for array in a], "an array has the wrong type")
    count, edges = len(graph), len(a.edge_child)
    lengths = [len(array) == count for array in (a.width, a.variable, a.family, a.block, a.row_map, a.edge_start[1:])]
    lengths += [count > 0, len(a.edge_map) == len(a.edge_offset) == edges, len(a.axis_size) == len(a.axis_stride)]
    _require([*lengths, len(a.block_start) == len(a.block_columns) + 1], "its arrays disagree in length")
    _require(_are_starts(a.edge_start, edges), "edges are out of order")
    _require(_are_starts(a.map_start, len(a.axis_size)) and a.map_start[1:2].tolist() == [0], "maps are out of order")
    _require(_are_starts(a.block_start, a.block_start[-1]), "blocks are out of order")
    _require(_within(a.kind, INPUT, DENSE + 1) & (a.width > 0), "a node has an unknown kind or no units")
    _require(_within(a.edge_child, 0, graph.edge_parent), "a child does not come before its parent")
    _require(np.bincount(a.edge_child, minlength=count)[:-1] > 0, "a node is not below the root")
    _require(a.width[-1] == 1, "the root is not a single unit")
    fan_in, is_input = np.diff(a.edge_start), a.kind == INPUT
    _require(
        ((fan_in == 0) == is_input) & ((a.kind != DENSE) | (fan_in == 1)), "a node has the wrong number of children"
    )
    _require(_within(a.variable, NONE, np.where(is_input, len(graph.schema), 0)), "a node has an unknown variable")
    _require(np.where(is_input, _within(a.family, 0, len(graph.families)), a.family == NONE), "a family is unknown")
    _require(_within(a.block, NONE, len(a.block_columns)), "a node has an unknown block")
    _require(_within(np.append(a.row_map, a.edge_map), 0, len(a.map_start) - 1), "a map is unknown")
    size = max(graph.size, a.width.sum(dtype=float), a.block_start[-1])
    if size > MAX_SIZE:
        raise LimitError(f"The circuit has a size of {size:.2g}, and the limit is {MAX_SIZE:.2g}.")
    if len(graph.schema) > MAX_VARIABLES:
        raise LimitError(f"The circuit has {len(graph.schema):,} variables, and the limit is {MAX_VARIABLES:,}.")


def _block_rows(a: Arrays) -> Integers:
    """Return the number of rows of each block, and a last 0 that NONE selects."""
    sizes = np.diff(a.block_start)
    _require((a.block_columns > 0) & (sizes > 0) & (sizes % np.maximum(a.block_columns, 1) == 0), "a block is ragged")
    return np.append(sizes // a.block_columns, 0)


def _check_maps(graph: Graph) -> None:
    a = graph.arrays
    _require((a.axis_size > 0) & (a.axis_stride >= 0), "a map has a negative size or stride")
    # Floats are exact for every size below the limit, and cannot wrap around.
    units, reach = np.ones(len(a.map_start) - 1), np.zeros(len(a.map_start) - 1)
    owner = np.repeat(np.arange(len(units)), np.diff(a.map_start))
    with np.errstate(over="ignore"):
        np.multiply.at(units, owner, a.axis_size)
    np.add.at(reach, owner, (a.axis_size - 1.0) * a.axis_stride)

    def stays_within(maps: Integers, widths: Integers, offsets: Any, stops: Integers) -> Any:
        is_identity = maps == IDENTITY
        last = offsets + np.where(is_identity, widths - 1.0, reach[maps])
        return (is_identity | (units[maps] == widths)) & (offsets >= 0) & (last < stops)

    is_dense = a.kind[graph.edge_parent] == DENSE
    fits = stays_within(a.edge_map, a.width[graph.edge_parent], a.edge_offset, a.width[a.edge_child])
    _require(np.where(is_dense, (a.edge_map == IDENTITY) & (a.edge_offset == 0), fits), "an edge reads past its child")
    fits = stays_within(a.row_map, a.width, 0, _block_rows(a)[a.block])
    _require(np.where((a.kind == SUM) & (a.block != NONE), fits, a.row_map == IDENTITY), "a sum reads past its weights")


def _check_blocks(graph: Graph) -> None:
    a = graph.arrays
    wanted = np.where((a.kind == SUM) & (a.block != NONE), np.diff(a.edge_start), 0)
    dense = np.flatnonzero(a.kind == DENSE)
    wanted[dense] = a.width[a.edge_child[a.edge_start[dense]]]
    for position, family, nodes in graph.leaf_groups:
        variable = None if position == NONE else graph.schema.variables[position]
        if not family.fits(variable):
            raise InputError(f"A {type(family).__name__} leaf cannot model {variable!r}.")
        wanted[nodes] = family.size(variable)
    _require(np.append(a.block_columns, 0)[a.block] == wanted, "a node has the wrong number of parameters")
    _require((a.kind == SUM) | (a.block == NONE) | (_block_rows(a)[a.block] == a.width), "a block has the wrong height")
    users = np.flatnonzero(a.block != NONE)
    _require(np.bincount(a.block[users], minlength=len(a.block_columns)) > 0, "a block belongs to no node")
    family_of_block = np.empty(len(a.block_columns), np.int64)
    family_of_block[a.block[users]] = a.family[users]
    _require(family_of_block[a.block[users]] == a.family[users], "nodes of different families are tied")


def _check_leaves(graph: Graph) -> None:
    points: dict[int, frozenset[float]] = {}
    for position, family, nodes in graph.leaf_groups:
        if isinstance(family, Indicator):
            states = int(graph.schema.state_counts[position])
            _require(family.first + int(graph.arrays.width[nodes].max()) <= states, "an indicator has no such state")
        elif isinstance(family, Histogram | Distribution):
            own = family.points if isinstance(family, Histogram) else frozenset()
            if points.setdefault(position, own) != own:  # a mass and a density at one point cannot be compared
                raise StructureError(
                    f"The leaves of {graph.schema.names[position]} must all have the same point masses."
                )


def _check_scopes(graph: Graph) -> None:
    a, scopes = graph.arrays, graph.scopes
    counts = np.array([scope.bit_count() for scope in scopes])
    below = np.bincount(graph.edge_parent, counts[a.edge_child], len(graph))
    overlapping = (a.kind == PRODUCT) & (below != counts)
    uneven = (a.kind == SUM) & (below != counts * np.diff(a.edge_start))
    if (overlapping | uneven).any():
        node = int(np.argmax(overlapping | uneven))
        seen = 0
        for place, child in enumerate(graph.children(node)):
            if overlapping[node] and (twice := seen & scopes[child]):
                problem = f"more than one of its children is over {graph.names_in(twice)[0]}"
                raise StructureError(f"The {graph.describe(node)} is not decomposable: {problem}.")
            if uneven[node] and (absent := scopes[node] & ~scopes[child]):
                problem = f"its child {place} is not over {graph.names_in(absent)[0]}"
                raise StructureError(f"The {graph.describe(node)} is not smooth: {problem}.")
            seen |= scopes[child]
    if absent := ((1 << len(graph.schema)) - 1) & ~scopes[-1]:
        raise StructureError(f"The circuit has no leaf for the variable {graph.names_in(absent)[0]}.")
