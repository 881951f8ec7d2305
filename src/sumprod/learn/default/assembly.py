"""From a trained student to a circuit, in which everything but what a declared rule forbids is possible."""

from collections.abc import Sequence

import numpy as np

from sumprod.arrays import Flags, Floats
from sumprod.circuit import Circuit
from sumprod.graph.assembler import Assembler
from sumprod.learn.binned import Binned
from sumprod.learn.bins import LEAST_ROWS
from sumprod.learn.default.columns import Column
from sumprod.learn.default.outcomes import Forbidden, Outcomes
from sumprod.learn.default.student.passes import Tables
from sumprod.learn.default.student.tree import LatentTree

# These were chosen by hand.
_UNSEEN_BIN_ROWS = 0.01  # the weight of a bin without rows; more would put samples beyond the ends of scales
_UNSEEN_STATE_ROWS = 0.1
_FLOOR_ROWS = 0.1  # that every leaf spreads like its column, unless that would move some group's mean
_FLOOR_SHIFT = 1e-3  # the most that this may move a mean, in gaps between the finest bins
_TRACE = 1e-3  # of its marginal; a probability below that is left over from the start, and may move such a mean
_MANY_REPEATS = 20  # of a row on average, in a table of counts
_SPARSEST = 1000  # which lists at least one in so many of the combinations of its outcomes
_MOST_ROW_PARAMETERS = 1e6
_BROKEN_GROUP = 1e-9  # the probability that dummies ignore their rule


def exclude(tree: LatentTree, forbidden: Sequence[Forbidden]) -> None:
    """Give some combinations probability zero. Their columns share a node, whose states are products.

    A product avoids a combination only if one of its leaves does, so each state gives up the part that it has least of.
    """
    for columns, outcomes, _ in forbidden:
        tables = [tree.emissions_of(column) for column in columns]
        kept = np.array([table[~part].sum(axis=0) for table, part in zip(tables, outcomes, strict=True)])
        chosen = kept.argmax(axis=0)
        is_possible = kept.max(axis=0) > 0
        for place, (table, part) in enumerate(zip(tables, outcomes, strict=True)):
            table[np.ix_(part, (chosen == place) & is_possible)] = 0.0
            table /= table.sum(axis=0)
        transitions = tree.tables.transitions[tree.node_of[columns[0]]]
        transitions *= is_possible
        transitions /= transitions.sum(axis=1, keepdims=True)


def circuit_of(trees: Sequence[LatentTree], data: Binned, outcomes: Outcomes) -> Circuit:
    """Return the even mixture of some students, and in a table of large counts of its common rows too."""
    assembler = Assembler(data.schema)
    rows = max(float(data.sample.weights.sum()), 10.0)
    roots = []
    for tree in trees:
        tree = LatentTree(tree.columns, tree.shape, Tables(*(table.astype(float) for table in tree.tables)))
        exclude(tree, outcomes.forbidden)
        _make_possible(tree, rows)
        exclude(tree, [combination for combination in outcomes.forbidden if combination.is_declared])
        roots.append(_add_tree(assembler, tree, data, outcomes))
    shares = np.full(len(roots), 1 / len(roots))
    is_common = _common_rows(data)
    if is_common.any():
        weights = data.sample.weights
        rest = (weights[~is_common].sum() + 1) / (weights.sum() + 1)  # with one row for all that is unseen
        roots.append(_add_rows(assembler, data, is_common))
        shares = np.append(rest * shares, 1 - rest)
    if len(roots) > 1:
        assembler.sum(roots, shares)
    return Circuit.from_graph(*assembler.finish())


def _common_rows(data: Binned) -> Flags:
    """Return the rows of a table of counts that are known better from their counts than from any teacher.

    The students stand for all other rows, so this holds only where those are few.
    """
    weights = data.sample.weights
    is_common = (weights >= LEAST_ROWS) & (data.codes < data.sizes).all(axis=1)
    is_counted = weights.mean() > _MANY_REPEATS and weights[~is_common].sum() < 0.01 * weights.sum()
    is_small = len(weights) * data.sizes.sum() <= _MOST_ROW_PARAMETERS
    is_dense = np.log(data.sizes).sum() <= np.log(_SPARSEST * len(weights))
    return is_common & (is_counted and is_small and is_dense)


def _add_rows(assembler: Assembler, data: Binned, is_chosen: Flags) -> int:
    """Add the distribution that has the bins and states of some rows, as often as the table does."""
    codes = data.codes[is_chosen]
    leaves = [
        assembler.input(position, family, codes[:, [position]] == np.arange(data.sizes[position]))
        for position, family in enumerate(data.families)
    ]
    weights = data.sample.weights[is_chosen]
    return assembler.dense(assembler.product(leaves), weights[None] / weights.sum())


def _make_possible(tree: LatentTree, rows: float) -> None:
    """Give every outcome and every transition a floor, which is low enough to move no group's mean."""
    floor = min(_FLOOR_ROWS / rows, *(_FLOOR_SHIFT * _resolution(column) for column in tree.columns))
    trace = _TRACE if floor < _TRACE * _FLOOR_SHIFT else 0.0
    for position, column in enumerate(tree.columns):
        emissions = tree.emissions_of(position)
        emissions[emissions < trace * column.shares[:, None]] = 0.0
        is_unseen = column.shares == 0
        if column.means is None:
            emissions[is_unseen] = _UNSEEN_STATE_ROWS / rows / max(is_unseen.sum(), 1)
        else:
            _fill_empty_bins(emissions, column, rows)
        emissions += floor * (column.shares[:, None] + 1e-6 * is_unseen[:, None])
        emissions /= emissions.sum(axis=0)
    transitions = tree.tables.transitions
    shares = tree.state_shares()[:, None]
    transitions[transitions < trace * shares] = 0.0
    transitions += floor * shares
    transitions /= transitions.sum(axis=2, keepdims=True)


def _resolution(column: Column) -> float:
    """Return the gap between a column's fine bins, as a share of its whole range."""
    if not column.is_ordered:
        return np.inf
    values = np.unique(column.values[column.shares > 0])
    return float(np.quantile(np.diff(values), 0.1) / (values[-1] - values[0]))


def _fill_empty_bins(emissions: Floats, column: Column, rows: float) -> None:
    """Give each bin without rows a little of the nearest one that has some, and less if that lies far away."""
    assert column.means is not None
    seen = np.flatnonzero((column.shares > 0) & ~np.isnan(column.means))
    empty = np.flatnonzero((column.shares == 0) & ~np.isnan(column.means))
    if not len(seen):
        return
    distances = np.abs(column.means[empty, None] - column.means[seen])
    usual_gap = np.median(np.diff(column.means[seen])) if len(seen) > 1 else np.inf
    shares = _UNSEEN_BIN_ROWS / rows / (1 + distances.min(axis=1) / (30 * usual_gap))
    nearest = seen[distances.argmin(axis=1)]
    emissions[empty] = emissions[nearest] * np.minimum(shares / column.shares[nearest], 0.1)[:, None]


def _add_tree(assembler: Assembler, tree: LatentTree, data: Binned, outcomes: Outcomes) -> int:
    """Add a product of leaves and messages for each node, with a dense sum above it, and return the last."""
    factors: list[list[int]] = [[] for _ in tree.shape.parents]
    for node in reversed(range(len(factors))):
        for column in tree.columns_of(node):
            factors[node].append(_add_leaves(assembler, data, outcomes.variables[column], tree.emissions_of(column).T))
        product = assembler.product(factors[node]) if len(factors[node]) > 1 else factors[node][0]
        if node:
            factors[tree.shape.parents[node]].append(assembler.dense(product, tree.tables.transitions[node]))
    return assembler.dense(product, tree.tables.transitions[0, :1])


def _add_leaves(assembler: Assembler, data: Binned, variables: list[int], probabilities: Floats) -> int:
    """Add what each state says about one column. For dummies, that is a sum over which of them is 1."""
    if len(variables) == 1:
        return assembler.input(variables[0], data.families[variables[0]], probabilities)
    patterns = np.vstack([np.eye(len(variables) + 1, len(variables)), np.full(len(variables), 1 / len(variables))])
    leaves = [
        assembler.input(position, data.families[position], np.column_stack([1 - ones, ones]))
        for position, ones in zip(variables, patterns.T, strict=True)
    ]
    weights = np.column_stack([(1 - _BROKEN_GROUP) * probabilities, np.full(len(probabilities), _BROKEN_GROUP)])
    return assembler.dense(assembler.product(leaves), weights)
