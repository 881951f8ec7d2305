"""Laying out a directed acyclic graph in layers, so that all arrows point down (Sugiyama's method).

Layers and horizontal places each come from a linear program that keeps arcs short. In between, sweeps reorder each
layer to lessen crossings. An arc that spans several layers holds a *stop* of its own in each layer that it crosses.
"""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.arcs import Parents, arcs_of
from sumprod.errors import LimitError

MAX_STOPS = 10_000

_GAP = 14.0  # between neighbours in a layer
_SWEEPS = 24

Pair = tuple[int, int]
Routes = dict[tuple[str, str], list[float]]
Neighbours = Sequence[Sequence[int]]


class Layout(NamedTuple):
    """The centre and the layer of each name, and the centres that each arc passes, from its parent to its child."""

    places: dict[str, tuple[float, int]]
    routes: Routes


def lay_out(parents: Parents, widths: Mapping[str, float], max_stops: int = MAX_STOPS) -> Layout:
    """Return a layout in which no two boxes overlap, and the leftmost starts at 0."""
    numbers = {name: number for number, name in enumerate(parents)}
    arcs = {arc: (numbers[arc[0]], numbers[arc[1]]) for arc in arcs_of(parents)}
    pairs = list(arcs.values())
    _require_few(len(numbers) + len(pairs), max_stops)
    depths = np.round(_shortest(len(numbers), pairs, [1] * len(pairs), pairs, [1] * len(pairs))).astype(int).tolist()
    _require_few(len(numbers) + sum(depths[child] - depths[parent] for parent, child in pairs), max_stops)

    paths = {}
    for arc, (parent, child) in arcs.items():
        crossed = range(depths[parent] + 1, depths[child])
        paths[arc] = [parent, *range(len(depths), len(depths) + len(crossed)), child]
        depths += crossed
    links = [link for path in paths.values() for link in itertools.pairwise(path)]
    sizes = np.array([*map(widths.__getitem__, numbers), *[0.0] * (len(depths) - len(numbers))])
    beside = [pair for layer in _ordered_layers(depths, links) for pair in itertools.pairwise(layer)]
    stiffness = [2 ** sum(stop >= len(numbers) for stop in link) for link in links]  # long arcs stay straight
    centres = _shortest(len(depths), links, stiffness, beside, [(sizes[a] + sizes[b]) / 2 + _GAP for a, b in beside])
    centres -= (centres - sizes / 2).min()
    places = {name: (float(centres[number]), depths[number]) for name, number in numbers.items()}
    return Layout(places, {arc: centres[path].tolist() for arc, path in paths.items()})


def _require_few(count: int, limit: int) -> None:
    if count > limit:
        raise LimitError(
            f"The picture would have at least {count:,} boxes and bends; the limit is {limit:,}. Write a .dot file."
        )


def _shortest(
    count: int, links: Sequence[Pair], weights: Sequence[float], apart: Sequence[Pair], gaps: Sequence[float]
) -> Floats:
    """Return the x ≥ 0 that minimises Σ weight |x[a] - x[b]| over the links, with x[b] - x[a] ≥ gap for those apart."""
    from scipy import optimize, sparse

    if not apart:
        return np.zeros(count)

    def differences(pairs: Sequence[Pair]) -> sparse.coo_array:
        places = np.repeat(np.arange(len(pairs)), 2), np.array(pairs, int).ravel()
        return sparse.coo_array((np.tile([1.0, -1.0], len(pairs)), places), shape=(len(pairs), count))

    # A link's length is at least its difference, either way round. The slight pull to 0 gathers unconnected parts.
    lengths, spans = -sparse.eye_array(len(links)), differences(links)
    bounds = sparse.block_array([[spans, lengths], [-spans, lengths], [differences(apart), None]])
    limits = np.concatenate([np.zeros(2 * len(links)), np.negative(gaps)])
    return optimize.linprog([*[1e-4] * count, *weights], bounds, limits).x[:count]


def _ordered_layers(depths: Sequence[int], links: Sequence[Pair]) -> list[list[int]]:
    above: list[list[int]] = [[] for _ in depths]
    below: list[list[int]] = [[] for _ in depths]
    for upper, lower in links:
        above[lower].append(upper)
        below[upper].append(lower)
    layers: list[list[int]] = [[] for _ in range(max(depths) + 1)]
    ranks = [0] * len(depths)
    for stop in _depth_first(above, below):
        ranks[stop] = len(layers[depths[stop]])
        layers[depths[stop]].append(stop)

    best, fewest = layers, len(links) ** 2 + 1
    for sweep in range(_SWEEPS):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            _sort_by_neighbours(layer, ranks, below if sweep % 2 else above)
        for layer in layers * 2:
            _swap_neighbours(layer, ranks, above, below, on_ties=sweep % 4 > 1)
        if (crossings := sum(_crossings(layer, ranks, below) for layer in layers)) < fewest:
            best, fewest = [list(layer) for layer in layers], crossings
    return best


def _depth_first(above: Neighbours, below: Neighbours) -> dict[int, None]:
    """Return the stops with those of one branch together, and so those of one connected part."""
    seen: dict[int, None] = {}
    pending = list(reversed(range(len(above))))
    while pending:
        if (stop := pending.pop()) not in seen:
            seen[stop] = None
            pending += reversed([*above[stop], *below[stop]])
    return seen


def _sort_by_neighbours(layer: list[int], ranks: list[int], neighbours: Neighbours) -> None:
    """Order a layer by the mean rank of each stop's neighbours. A stop that has none stays in its place."""
    means = {s: sum(ranks[other] for other in neighbours[s]) / len(neighbours[s]) for s in layer if neighbours[s]}
    for rank, stop in zip([ranks[stop] for stop in means], sorted(means, key=means.__getitem__), strict=True):
        layer[rank], ranks[stop] = stop, rank


def _swap_neighbours(layer: list[int], ranks: list[int], above: Neighbours, below: Neighbours, on_ties: bool) -> None:
    for rank in range(len(layer) - 1):
        left, right = layer[rank : rank + 2]
        crossed, swapped = (
            _crossings(pair, ranks, above) + _crossings(pair, ranks, below) for pair in ((left, right), (right, left))
        )
        if crossed > swapped or (on_ties and crossed == swapped > 0):
            layer[rank : rank + 2], ranks[right], ranks[left] = (right, left), rank, rank + 1


def _crossings(layer: Sequence[int], ranks: Sequence[int], neighbours: Neighbours) -> int:
    """Count the pairs of links that cross, between some stops of a layer and the next layer."""
    ends: list[int] = []
    count = 0
    for stop in layer:
        for end in sorted(ranks[other] for other in neighbours[stop]):
            count += len(ends) - bisect.bisect(ends, end)
            bisect.insort(ends, end)
    return count
