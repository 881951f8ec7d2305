"""Trees that are given as the parent of each variable, and the one that a hidden Chow-Liu tree follows."""

from collections.abc import Sequence

import numpy as np
import scipy

from sumprod.arrays import Floats, Integers
from sumprod.data.variables import Discrete, Variable
from sumprod.statistics.chow_liu import chow_liu_forest
from sumprod.statistics.g_test import MOST_LEVELS

_CUTS = np.arange(1, 6) / 6  # the quantiles at which a number with many values is binned; chosen by hand


def parents_first(parents: Sequence[int] | Integers) -> tuple[list[int], dict[int, list[int]]]:
    """Return the variables of a forest from its roots down, and the children of each. The roots are those of -1.

    A variable in or below a cycle is not reached.

    >>> parents_first([2, -1, 1])
    ([1, 2, 0], {-1: [1], 0: [], 1: [2], 2: [0]})
    """
    children: dict[int, list[int]] = {variable: [] for variable in range(-1, len(parents))}
    for variable, parent in enumerate(parents):
        if parent in children:
            children[parent].append(variable)
    order = list(children[-1])
    for variable in order:  # which grows as it is read
        order += children[variable]
    return order, children


def chow_liu_tree(variables: Sequence[Variable], cells: Floats) -> Integers:
    """Return each variable's parent in the spanning tree of most mutual information, with the root, -1, at its centre.

    Cells are variables by rows, and may be missing. Numbers are first put into a few bins.
    """
    variable_count, row_count = cells.shape
    codes = np.empty((variable_count, row_count), np.uint8)
    sizes = np.empty(variable_count, np.int64)
    for position, (variable, column) in enumerate(zip(variables, cells, strict=True)):
        is_observed = ~np.isnan(column)
        levels = _levels(variable, column[is_observed])
        sizes[position] = levels.max(initial=0) + 1
        codes[position] = sizes[position]
        codes[position, is_observed] = levels
    by_row = np.ascontiguousarray(codes.T, np.int32)
    whole_table = by_row, np.ones(row_count), np.arange(row_count), np.arange(variable_count), sizes
    forest = chow_liu_forest(*whole_table, is_weighted=False, discounts_chance=False)

    # Parts that share no information, such as constant columns, hang from the first root.
    children = forest.variables[1:]
    parents = np.where(forest.parents[1:] < 0, forest.variables[0], forest.parents[1:])
    arcs = scipy.sparse.csr_array((np.ones(len(children)), (children, parents)), shape=(variable_count,) * 2)
    return _rooted_at_centre(arcs)


def _levels(variable: Variable, observed: Floats) -> Integers:
    """Return a code for each cell, of which there are at most `MOST_LEVELS`."""
    values, codes, counts = np.unique(observed, return_inverse=True, return_counts=True)
    if len(values) <= MOST_LEVELS:
        return codes
    if isinstance(variable, Discrete) and variable.numbers is None:  # the rare states share a level
        frequency_ranks = np.argsort(np.argsort(-counts, kind="stable"))
        return np.minimum(frequency_ranks, MOST_LEVELS - 1)[codes]
    numbers = variable.numeric_states()[observed.astype(int)] if isinstance(variable, Discrete) else observed
    return np.searchsorted(np.unique(np.quantile(numbers, _CUTS)), numbers)


def _rooted_at_centre(arcs: "scipy.sparse.csr_array") -> Integers:
    """Return the parents of a tree under the root that makes it shallowest, which is the middle of its longest path."""

    def search_from(start: int) -> tuple[Integers, Integers]:
        return scipy.sparse.csgraph.breadth_first_order(arcs, start, directed=False)

    # The farthest node from anywhere is one end of a longest path, and the farthest from there is the other.
    nearest_first, _ = search_from(0)
    end = nearest_first[-1]
    nearest_first, toward_end = search_from(end)
    longest_path = [nearest_first[-1]]
    while longest_path[-1] != end:
        longest_path.append(toward_end[longest_path[-1]])
    _, parents = search_from(longest_path[len(longest_path) // 2])
    return np.maximum(parents, -1)
