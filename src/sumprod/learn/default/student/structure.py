"""The shape of the student: a Chow-Liu tree of the columns, in which weakly tied neighbours share a node."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from sumprod.arrays import Flags, Floats, Integers, starts_of
from sumprod.learn.default.columns import Column
from sumprod.learn.default.student.passes import Shape

# These were chosen by hand.
_LEVELS = 12  # into which a column is coarsened, at most
_MOST_LEVELS = 3000  # of all columns together
_MOST_ROWS = 20_000


def mutual_information(columns: Sequence[Column], rows: Integers) -> Floats:
    """Return the mutual information of each two coarsened columns in some complete rows."""
    most = int(np.clip(_MOST_LEVELS // len(columns), 2, _LEVELS))
    levels = [_levels(column, most) for column in columns]
    starts = starts_of([level.max() + 1 for level in levels])
    rows = rows[:_MOST_ROWS]
    indicators = np.zeros((starts[-1], len(rows)), np.float32)
    for position, level in enumerate(levels):
        indicators[starts[position] + level[rows[:, position]], np.arange(len(rows))] = 1.0
    joint = indicators @ indicators.T / len(rows)
    shares = np.maximum(np.diag(joint), 1e-9)
    terms = scipy.special.rel_entr(joint, np.outer(shares, shares)).astype(float)
    information = np.add.reduceat(np.add.reduceat(terms, starts[:-1], axis=0), starts[:-1], axis=1)
    np.fill_diagonal(information, 0.0)
    return np.maximum(information, 0.0)


def _levels(column: Column, most: int) -> Integers:
    if column.is_ordered and column.size > most:
        return np.minimum(column.levels * most, most - 1).astype(np.int64)
    return column.ranks % most


class ColumnTree(NamedTuple):
    """The arcs of a tree over the columns, the mutual information on each, and whether its ends must share a node."""

    arcs: Integers
    strengths: Floats
    is_forced: Flags


def column_tree(information: Floats, together: Sequence[Sequence[int]]) -> ColumnTree:
    """Return the tree with the most information (Chow and Liu 1968) in which each list in `together` is connected."""
    costs = information.max() + 1 - information
    for group in together:
        costs[np.ix_(group, group)] = 0.5
    np.fill_diagonal(costs, 0.0)
    first, second = scipy.sparse.csgraph.minimum_spanning_tree(costs).nonzero()
    return ColumnTree(np.column_stack([first, second]), information[first, second], costs[first, second] < 1)


def tree_shape(columns: Sequence[Column], tree: ColumnTree, most_load: float) -> Shape:
    """Return the shape of a latent tree in which a node's columns have arcs of at most `most_load` nats in all."""
    nodes = _merged(tree, most_load)
    ends = nodes[tree.arcs]
    ends = ends[ends[:, 0] != ends[:, 1]]
    graph = scipy.sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(nodes.max() + 1,) * 2)
    root = int(np.bincount(nodes).argmax())
    order, parents = scipy.sparse.csgraph.depth_first_order(graph, root, directed=False)
    places = np.argsort(order)
    return Shape(
        parents=np.append(-1, places[parents[order[1:]]]),
        column_starts=starts_of(np.bincount(places[nodes])),
        columns=np.argsort(places[nodes], kind="stable"),
        outcome_starts=starts_of([column.size + 1 for column in columns]),
    )


def _merged(tree: ColumnTree, most_load: float) -> Integers:
    """Return the node of each column, after contracting some arcs of the tree.

    A column at an end of the tree needs no hidden state of its own, as its neighbour's can emit it directly. Other arcs
    are contracted, the weakest first, while one state can still carry the information on all the arcs of its columns.
    """
    arcs, strengths, is_forced = tree
    count = len(arcs) + 1
    degrees = np.bincount(arcs.ravel(), minlength=count)
    loads = np.bincount(arcs.ravel(), np.repeat(strengths, 2), count)
    is_forced = is_forced | (degrees[arcs].min(axis=1, initial=count) == 1)
    sets = scipy.cluster.hierarchy.DisjointSet(range(count))
    for arc in np.lexsort((strengths, ~is_forced)).tolist():
        first, second = arcs[arc].tolist()
        load = loads[sets[first]] + loads[sets[second]] - strengths[arc]
        if is_forced[arc] or load < most_load:
            sets.merge(first, second)
            loads[sets[first]] = load
    return np.unique([sets[column] for column in range(count)], return_inverse=True)[1]
