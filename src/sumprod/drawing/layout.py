"""Laying out a directed acyclic graph in layers, so that all arrows point down (Sugiyama's method).

1. A linear program assigns the layers, keeping arcs short.
2. An arc that spans several layers gets a dummy vertex in each layer that it crosses, and so becomes a path of *links*.
3. Barycentre sweeps and swaps of neighbours reorder each layer to lessen crossings.
4. A second linear program assigns the horizontal places, keeping links upright.
"""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.errors import LimitError

MAX_VERTICES = 10_000  # with the dummies

# These were chosen by hand.
_GAP = 14.0  # in pixels, between neighbours in a layer
_SWEEPS = 24
_PULL_TO_ZERO = 1e-4  # on every coordinate, which gathers unconnected parts

Parents = Mapping[str, Sequence[str]]
Routes = dict[tuple[str, str], list[float]]
_Pair = tuple[int, int]
_Neighbours = Sequence[Sequence[int]]


class Place(NamedTuple):
    """The horizontal centre of a box, and its layer from the top."""

    x: float
    layer: int


class Layout(NamedTuple):
    """The place of each name, and the x at which each arc passes each layer, from its parent to its child."""

    places: dict[str, Place]
    routes: Routes


def lay_out(parents: Parents, widths: Mapping[str, float], max_vertices: int = MAX_VERTICES) -> Layout:
    """Return a layout in which no two boxes overlap, and the leftmost starts at 0."""
    vertex_of = {name: vertex for vertex, name in enumerate(parents)}
    arcs = {(parent, child): (vertex_of[parent], vertex_of[child]) for child in parents for parent in parents[child]}
    _require_few(len(parents) + len(arcs), max_vertices)

    ones = dict.fromkeys(arcs.values(), 1.0)
    depths = np.round(_shortest_placement(len(parents), link_weights=ones, least_gaps=ones)).astype(int).tolist()
    _require_few(len(parents) + sum(depths[child] - depths[parent] for parent, child in arcs.values()), max_vertices)

    paths = {}
    for arc, (parent, child) in arcs.items():
        crossed_layers = range(depths[parent] + 1, depths[child])
        dummies = range(len(depths), len(depths) + len(crossed_layers))
        depths += crossed_layers
        paths[arc] = [parent, *dummies, child]
    links = [link for path in paths.values() for link in itertools.pairwise(path)]

    vertex_widths = np.zeros(len(depths))
    vertex_widths[: len(parents)] = [widths[name] for name in parents]
    least_gaps = {
        (left, right): (vertex_widths[left] + vertex_widths[right]) / 2 + _GAP
        for layer in _ordered_layers(depths, links)
        for left, right in itertools.pairwise(layer)
    }
    # Each dummy at its ends doubles a link's weight, so that long arcs stay straight.
    link_weights = {link: 2.0 ** sum(vertex >= len(parents) for vertex in link) for link in links}
    centres = _shortest_placement(len(depths), link_weights, least_gaps)
    centres -= (centres - vertex_widths / 2).min()

    places = {name: Place(float(centres[vertex]), depths[vertex]) for name, vertex in vertex_of.items()}
    return Layout(places, {arc: centres[path].tolist() for arc, path in paths.items()})


def _require_few(count: int, limit: int) -> None:
    if count > limit:
        raise LimitError(
            f"The picture would have at least {count:,} boxes and bends; the limit is {limit:,}. Write a .dot file."
        )


def _shortest_placement(count: int, link_weights: Mapping[_Pair, float], least_gaps: Mapping[_Pair, float]) -> Floats:
    """Return the x ≥ 0 that minimises Σ weight(a, b) |x[a] - x[b]|, subject to x[b] - x[a] ≥ gap(a, b)."""
    from scipy import optimize, sparse

    if not least_gaps:
        return np.zeros(count)

    def differences(pairs: Mapping[_Pair, float]) -> sparse.coo_array:
        """Return the matrix that sends x to x[a] - x[b], for each pair."""
        rows = np.repeat(np.arange(len(pairs)), 2)
        columns = np.array(list(pairs), int).ravel()
        signs = np.tile([1.0, -1.0], len(pairs))
        return sparse.coo_array((signs, (rows, columns)), shape=(len(pairs), count))

    # The unknowns are x and then each link's length, which is at least its difference either way round.
    spans = differences(link_weights)
    lengths = sparse.eye_array(len(link_weights))
    constraints = sparse.block_array([[spans, -lengths], [-spans, -lengths], [differences(least_gaps), None]])
    upper_bounds = [0.0] * (2 * len(link_weights)) + [-gap for gap in least_gaps.values()]
    costs = [_PULL_TO_ZERO] * count + list(link_weights.values())
    return optimize.linprog(costs, constraints, upper_bounds).x[:count]


def _ordered_layers(depths: Sequence[int], links: Sequence[_Pair]) -> list[list[int]]:
    """Return the vertices of each layer from left to right, in the order with the fewest crossings found."""
    above: list[list[int]] = [[] for _ in depths]
    below: list[list[int]] = [[] for _ in depths]
    for upper, lower in links:
        above[lower].append(upper)
        below[upper].append(lower)

    layers: list[list[int]] = [[] for _ in range(max(depths) + 1)]
    ranks = [0] * len(depths)  # of each vertex within its layer
    for vertex in _depth_first(above, below):
        layer = layers[depths[vertex]]
        ranks[vertex] = len(layer)
        layer.append(vertex)

    best_layers = layers
    fewest_crossings = np.inf
    for sweep in range(_SWEEPS):
        if sweep % 2 == 0:
            for layer in layers:
                _sort_by_barycentre(layer, ranks, above)
        else:
            for layer in reversed(layers):
                _sort_by_barycentre(layer, ranks, below)
        for layer in layers * 2:
            _swap_neighbours(layer, ranks, above, below, on_ties=sweep % 4 > 1)
        crossings = sum(_crossings(layer, ranks, below) for layer in layers)
        if crossings < fewest_crossings:
            best_layers = [list(layer) for layer in layers]
            fewest_crossings = crossings
    return best_layers


def _depth_first(above: _Neighbours, below: _Neighbours) -> list[int]:
    """Return the vertices with those of one branch together, and so those of one connected part."""
    seen: dict[int, None] = {}
    pending = list(reversed(range(len(above))))
    while pending:
        vertex = pending.pop()
        if vertex not in seen:
            seen[vertex] = None
            pending += reversed([*above[vertex], *below[vertex]])
    return list(seen)


def _sort_by_barycentre(layer: list[int], ranks: list[int], neighbours: _Neighbours) -> None:
    """Order a layer by the mean rank of each vertex's neighbours. A vertex that has none stays in its place."""

    def barycentre(vertex: int) -> float:
        return sum(ranks[neighbour] for neighbour in neighbours[vertex]) / len(neighbours[vertex])

    movable = [vertex for vertex in layer if neighbours[vertex]]
    free_ranks = [ranks[vertex] for vertex in movable]
    for rank, vertex in zip(free_ranks, sorted(movable, key=barycentre), strict=True):
        layer[rank] = vertex
        ranks[vertex] = rank


def _swap_neighbours(layer: list[int], ranks: list[int], above: _Neighbours, below: _Neighbours, on_ties: bool) -> None:
    """Swap adjacent vertices wherever fewer links then cross. Swapping on ties can escape a local minimum."""
    for rank in range(len(layer) - 1):
        left, right = layer[rank : rank + 2]
        before = _crossings((left, right), ranks, above) + _crossings((left, right), ranks, below)
        after = _crossings((right, left), ranks, above) + _crossings((right, left), ranks, below)
        if after < before or (on_ties and after == before > 0):
            layer[rank : rank + 2] = right, left
            ranks[right] = rank
            ranks[left] = rank + 1


def _crossings(vertices: Sequence[int], ranks: Sequence[int], neighbours: _Neighbours) -> int:
    """Count the pairs of links that cross, from some vertices of one layer, left to right, to their neighbours."""
    earlier_ends: list[int] = []
    count = 0
    for vertex in vertices:
        for end in sorted(ranks[neighbour] for neighbour in neighbours[vertex]):
            count += len(earlier_ends) - bisect.bisect(earlier_ends, end)
            bisect.insort(earlier_ends, end)
    return count
