"""The checks that every circuit passes when it is made. After them, no index can take a kernel out of bounds."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Flags, Floats, Integers
from sumprod.errors import InputError, LimitError, StructureError
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, PRODUCT, SUM, Arrays, Graph, LeafGroup
from sumprod.leaves import Distribution, Family, Histogram, Indicator
from sumprod.limits import MAX_SIZE, MAX_VARIABLES

_FEW_PARAMETERS = 2000  # of a group of leaves that is checked faster together with others; chosen by hand


def check_graph(graph: Graph) -> None:
    """Raise unless the arrays are consistent and the graph is smooth and decomposable over all its variables."""
    _check_shapes(graph.arrays)
    _check_nodes(graph)
    _check_size(graph)
    _check_maps(graph)
    _check_blocks(graph)
    _check_leaves(graph)
    _check_scopes(graph)


def check_parameters(graph: Graph, parameters: Floats) -> None:
    """Raise unless every weight and every leaf's parameters are allowed."""
    count = graph.arrays.block_start[-1]
    if parameters.shape != (count,):
        raise InputError(f"The circuit has {count} parameters, not an array of shape {parameters.shape}.")
    if count:
        _check_numbers(graph, parameters)
    for group in _leaves_to_check(graph):
        _check_leaf_parameters(graph, parameters, group)


def _check_numbers(graph: Graph, parameters: Floats) -> None:
    arrays = graph.arrays
    least = np.minimum.reduceat(parameters, arrays.block_start[:-1])  # by block
    greatest = np.maximum.reduceat(parameters, arrays.block_start[:-1])
    is_finite = np.isfinite(least) & np.isfinite(greatest)
    if not is_finite.all():
        node = int(np.argmax(arrays.block == np.argmin(is_finite)))
        raise InputError(f"A parameter of {graph.describe(node)} is not finite.")
    sums = np.flatnonzero((arrays.kind != INPUT) & (arrays.block != NONE))
    negative = sums[least[arrays.block[sums]] < 0]
    if len(negative):
        raise InputError(f"A weight of {graph.describe(negative[0])} is negative.")


def _check_leaf_parameters(graph: Graph, parameters: Floats, group: LeafGroup) -> None:
    """Raise if a leaf's parameters are invalid in its family, or reach beyond the values of its variable."""
    position, family, nodes = group
    values = graph.block_of(nodes[0], parameters).T if len(nodes) == 1 else parameters[graph.parameter_index(nodes)]
    is_valid = family.is_valid(values)
    requirement = family.requirement
    if is_valid.all() and position != NONE:
        variable = graph.schema.variables[position]
        is_valid = family.respects(variable, values)
        requirement = f"to stay within the values of {variable.name}"
    if not np.all(is_valid):
        unit = int(np.argmin(is_valid))
        node = np.repeat(nodes, graph.arrays.width[nodes])[unit]
        shown = values[:8, unit].tolist()
        raise InputError(f"The {graph.describe(node)} needs {requirement}, but its parameters are {shown}.")


def _leaves_to_check(graph: Graph) -> Iterator[LeafGroup]:
    """Yield the leaves that have parameters. Small groups that do not depend on their variable come joined."""
    arrays = graph.arrays
    alike = defaultdict(list)
    for group in graph.leaf_groups:
        first = group.nodes[0]
        block = arrays.block[first]
        if block == NONE:
            continue
        is_small = len(group.nodes) * (arrays.block_start[block + 1] - arrays.block_start[block]) < _FEW_PARAMETERS
        ignores_variable = type(group.family).respects is Family.respects
        if is_small and ignores_variable:
            alike[arrays.family[first], arrays.block_columns[block]].append(group.nodes)
        else:
            yield group
    for (family, _), parts in alike.items():
        yield LeafGroup(NONE, graph.families[family], np.concatenate(parts))


def _require(holds: ArrayLike, fault: str) -> None:
    if not np.all(holds):
        raise StructureError(f"The circuit is malformed: {fault}.")


def _within(values: Integers, low: int, stop: Integers | int) -> Flags:
    return (values >= low) & (values < stop)


def _are_starts(starts: Integers, total: int) -> bool:
    return len(starts) > 0 and starts[0] == 0 and starts[-1] == total and bool((starts[:-1] <= starts[1:]).all())


def _check_shapes(arrays: Arrays) -> None:
    """Raise unless the arrays have the right types and lengths, and their starts are in order."""
    _require([array.dtype == np.int64 and array.ndim == 1 for array in arrays], "an array has the wrong type")
    node_count = len(arrays.kind)
    edge_count = len(arrays.edge_child)
    by_node = (arrays.width, arrays.variable, arrays.family, arrays.block, arrays.row_map, arrays.edge_start[1:])
    lengths_agree = [
        node_count > 0,
        all(len(array) == node_count for array in by_node),
        len(arrays.edge_map) == len(arrays.edge_offset) == edge_count,
        len(arrays.axis_size) == len(arrays.axis_stride),
        len(arrays.block_start) == len(arrays.block_columns) + 1,
    ]
    _require(lengths_agree, "its arrays disagree in length")
    _require(_are_starts(arrays.edge_start, edge_count), "edges are out of order")
    identity_has_no_axes = arrays.map_start[1:2].tolist() == [0]
    _require(_are_starts(arrays.map_start, len(arrays.axis_size)) and identity_has_no_axes, "maps are out of order")
    _require(_are_starts(arrays.block_start, arrays.block_start[-1]), "blocks are out of order")


def _check_nodes(graph: Graph) -> None:
    """Raise unless the nodes are in topological order under one root, and all that they refer to exists."""
    arrays = graph.arrays
    _require(_within(arrays.kind, INPUT, DENSE + 1) & (arrays.width > 0), "a node has an unknown kind or no units")
    _require(_within(arrays.edge_child, 0, graph.edge_parent), "a child does not come before its parent")
    _require(np.bincount(arrays.edge_child, minlength=len(graph))[:-1] > 0, "a node is not below the root")
    _require(arrays.width[-1] == 1, "the root is not a single unit")

    fan_in = np.diff(arrays.edge_start)
    is_input = arrays.kind == INPUT
    fits_kind = ((fan_in == 0) == is_input) & ((arrays.kind != DENSE) | (fan_in == 1))
    _require(fits_kind, "a node has the wrong number of children")
    variable_stop = np.where(is_input, len(graph.schema), 0)
    _require(_within(arrays.variable, NONE, variable_stop), "a node has an unknown variable")
    has_family = _within(arrays.family, 0, len(graph.families))
    _require(np.where(is_input, has_family, arrays.family == NONE), "a family is unknown")
    _require(_within(arrays.block, NONE, len(arrays.block_columns)), "a node has an unknown block")
    _require(_within(np.append(arrays.row_map, arrays.edge_map), 0, len(arrays.map_start) - 1), "a map is unknown")


def _check_size(graph: Graph) -> None:
    size = max(graph.size, graph.arrays.width.sum(dtype=float), graph.arrays.block_start[-1])
    if size > MAX_SIZE:
        raise LimitError(f"The circuit has a size of {size:.2g}, and the limit is {MAX_SIZE:.2g}.")
    if len(graph.schema) > MAX_VARIABLES:
        raise LimitError(f"The circuit has {len(graph.schema):,} variables, and the limit is {MAX_VARIABLES:,}.")


def _row_counts(arrays: Arrays) -> Integers:
    """Return the number of rows of each node's block, or 0 if it has none."""
    sizes = np.diff(arrays.block_start)
    columns = arrays.block_columns
    _require((columns > 0) & (sizes > 0) & (sizes % np.maximum(columns, 1) == 0), "a block is ragged")
    return np.append(sizes // columns, 0)[arrays.block]


def _check_maps(graph: Graph) -> None:
    """Raise unless every index map stays within the child or the block of weights that it reads."""
    arrays = graph.arrays
    _require((arrays.axis_size > 0) & (arrays.axis_stride >= 0), "a map has a negative size or stride")
    map_count = len(arrays.map_start) - 1
    map_of_axis = np.repeat(np.arange(map_count), np.diff(arrays.map_start))
    # Floats are exact for every size below the limit, and cannot wrap around.
    unit_counts = np.ones(map_count)
    with np.errstate(over="ignore"):
        np.multiply.at(unit_counts, map_of_axis, arrays.axis_size)
    furthest = np.zeros(map_count)
    np.add.at(furthest, map_of_axis, (arrays.axis_size - 1.0) * arrays.axis_stride)

    def stays_within(maps: Integers, widths: Integers, offsets: Integers | int, stops: Integers) -> Flags:
        is_identity = maps == IDENTITY
        last = offsets + np.where(is_identity, widths - 1.0, furthest[maps])
        return (is_identity | (unit_counts[maps] == widths)) & (offsets >= 0) & (last < stops)

    parents = graph.edge_parent
    reads_whole_child = (arrays.edge_map == IDENTITY) & (arrays.edge_offset == 0)
    fits = stays_within(arrays.edge_map, arrays.width[parents], arrays.edge_offset, arrays.width[arrays.edge_child])
    _require(np.where(arrays.kind[parents] == DENSE, reads_whole_child, fits), "an edge reads past its child")
    is_weighted_sum = (arrays.kind == SUM) & (arrays.block != NONE)
    fits = stays_within(arrays.row_map, arrays.width, 0, _row_counts(arrays))
    _require(np.where(is_weighted_sum, fits, arrays.row_map == IDENTITY), "a sum reads past its weights")


def _check_blocks(graph: Graph) -> None:
    """Raise unless each block of parameters has the shape that its nodes need, and they are of one family."""
    arrays = graph.arrays
    has_block = arrays.block != NONE
    wanted_columns = np.where((arrays.kind == SUM) & has_block, np.diff(arrays.edge_start), 0)
    dense = np.flatnonzero(arrays.kind == DENSE)
    wanted_columns[dense] = arrays.width[arrays.edge_child[arrays.edge_start[dense]]]
    for position, family, nodes in graph.leaf_groups:
        variable = None if position == NONE else graph.schema.variables[position]
        if not family.fits(variable):
            raise InputError(f"A {type(family).__name__} leaf cannot model {variable!r}.")
        wanted_columns[nodes] = family.size(variable)
    _require(graph.row_lengths == wanted_columns, "a node has the wrong number of parameters")
    has_row_per_unit = _row_counts(arrays) == arrays.width
    _require((arrays.kind == SUM) | ~has_block | has_row_per_unit, "a block has the wrong height")

    blocks = arrays.block[has_block]
    families = arrays.family[has_block]
    _require(np.bincount(blocks, minlength=len(arrays.block_columns)) > 0, "a block belongs to no node")
    family_of_block = np.empty(len(arrays.block_columns), np.int64)
    family_of_block[blocks] = families
    _require(family_of_block[blocks] == families, "nodes of different families are tied")


def _check_leaves(graph: Graph) -> None:
    point_masses: dict[int, frozenset[float]] = {}  # by variable
    for position, family, nodes in graph.leaf_groups:
        if isinstance(family, Indicator):
            stop = family.first + int(graph.arrays.width[nodes].max())
            _require(stop <= int(graph.schema.state_counts[position]), "an indicator has no such state")
        elif isinstance(family, Histogram | Distribution):
            points = family.points if isinstance(family, Histogram) else frozenset()
            if point_masses.setdefault(position, points) != points:  # a mass and a density cannot be compared
                name = graph.schema.names[position]
                raise StructureError(f"The leaves of {name} must all have the same point masses.")


def _check_scopes(graph: Graph) -> None:
    """Check decomposability and smoothness by counting the variables of each node and of its children."""
    arrays = graph.arrays
    counts = np.array([scope.bit_count() for scope in graph.scopes])
    counts_below = np.bincount(graph.edge_parent, counts[arrays.edge_child], len(graph))
    is_overlapping = (arrays.kind == PRODUCT) & (counts_below != counts)
    is_uneven = (arrays.kind == SUM) & (counts_below != counts * np.diff(arrays.edge_start))
    if (is_overlapping | is_uneven).any():
        node = int(np.argmax(is_overlapping | is_uneven))
        fault = _overlap(graph, node) if is_overlapping[node] else _gap(graph, node)
        raise StructureError(f"The {graph.describe(node)} is {fault}.")
    absent = graph.full_scope & ~graph.scopes[-1]
    if absent:
        raise StructureError(f"The circuit has no leaf for the variable {graph.names_in(absent)[0]}.")


def _overlap(graph: Graph, product: int) -> str:
    seen = 0
    for child in graph.children(product):
        twice = seen & graph.scopes[child]
        if twice:
            break
        seen |= graph.scopes[child]
    return f"not decomposable: more than one of its children is over {graph.names_in(twice)[0]}"


def _gap(graph: Graph, node: int) -> str:
    gaps = [graph.scopes[node] & ~graph.scopes[child] for child in graph.children(node)]
    place = next(place for place, gap in enumerate(gaps) if gap)
    return f"not smooth: its child {place} is not over {graph.names_in(gaps[place])[0]}"
