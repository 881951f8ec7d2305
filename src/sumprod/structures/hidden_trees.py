"""The tree that joins the most dependent pairs of variables."""

from collections.abc import Sequence

import numpy as np
import scipy

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.data.variables import Discrete, Variable

_MOST_STATES, _QUANTILES = 16, np.arange(1, 6) / 6
_BLOCK = 64  # variables whose pairs are counted in one matrix product


def chow_liu_tree(variables: Sequence[Variable], cells: Floats) -> Integers:
    """Return each variable's parent in the tree of most mutual information, which has its root, -1, in the middle.

    Cells are variables by rows, and may be missing. Numbers are first put into a few bins.
    """
    information = _information([_coarse(variable, x) for variable, x in zip(variables, cells, strict=True)])
    graphs = scipy.sparse.csgraph
    tree = graphs.minimum_spanning_tree(np.triu(information.max() + 1 - information, 1))  # a cost of 0 is no edge
    end = graphs.breadth_first_order(tree, 0, directed=False)[0][-1]
    order, toward_end = graphs.breadth_first_order(tree, end, directed=False)
    longest_path = [order[-1]]
    while longest_path[-1] != end:
        longest_path.append(toward_end[longest_path[-1]])
    return np.maximum(graphs.breadth_first_order(tree, longest_path[len(longest_path) // 2], directed=False)[1], -1)


def _coarse(variable: Variable, x: Floats) -> np.ndarray:
    """Return whether each cell is in each of a few bins, as bins by rows. A missing cell is in none."""
    known = ~np.isnan(x)
    values, codes, counts = np.unique(x[known], return_inverse=True, return_counts=True)
    if len(values) > _MOST_STATES:
        if isinstance(variable, Discrete) and variable.numbers is None:  # the rare states share a bin
            codes = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), _MOST_STATES - 1)[codes]
        else:
            numbers = variable.numeric_states()[x[known].astype(int)] if isinstance(variable, Discrete) else x[known]
            codes = np.searchsorted(np.unique(np.quantile(numbers, _QUANTILES)), numbers)
    bins = np.zeros((codes.max(initial=0) + 1, len(x)), bool)
    bins[codes, np.flatnonzero(known)] = True
    return bins


def _information(bins: list[np.ndarray]) -> Floats:
    """Return, above the diagonal, each pair's mutual information times the number of rows that hold both."""

    def spread(counts: Floats) -> Floats:
        return counts * np.log(np.maximum(counts, 1))

    def by_variable(table: Floats, starts: Integers, axis: int) -> Floats:
        return np.add.reduceat(table, starts[:-1] - starts[0], axis)

    stacked, starts = np.concatenate(bins, dtype=np.float32), starts_of([len(own) for own in bins])
    information = np.zeros((len(bins), len(bins)))
    for first in range(0, len(bins), _BLOCK):
        down, across = starts[first : first + _BLOCK + 1], starts[first:]
        pairs = (stacked[down[0] : down[-1]] @ stacked[down[0] :].T).astype(float)
        left, right = by_variable(pairs, across, 1), by_variable(pairs, down, 0)
        information[first : first + _BLOCK, first:] = (
            by_variable(by_variable(spread(pairs), across, 1) - spread(left), down, 0)
            - by_variable(spread(right), across, 1)
            + spread(by_variable(left, down, 0))
        )
    return information
