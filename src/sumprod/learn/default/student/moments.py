"""The table's one-way and two-way statistics, and how far a latent tree is from having them.

Likelihood hardly notices a weak association, but effects and group means are made of those. In a latent tree the
expected product of any two functions of single columns is exact and cheap, and so is its gradient.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.learn.default.columns import Column
from sumprod.learn.default.student.passes import Tables
from sumprod.learn.default.student.tree import LatentTree

# These were chosen on the tuning tables of benchmarks/agreement.py.
_LEAST_GROUP = 15  # rows, for a state or a range to have a function
_MOST_STATES = 30
_MOST_FUNCTIONS = 2500  # of all columns together
_ROWS_FOR_SIXTHS = 3000  # a shorter table is matched in thirds, as finer cells would tell of single rows
_LEAST_VARIANCE = 0.3  # of a product, which is 1 under independence; an empty cell is not known exactly
_CLEAR_Z = 2.5
_CLEAR_WEIGHT = 2.0  # of an association that is so clear, on top of that of any other
_MEAN_WEIGHT = 3.0

_BLOCK_ROWS = 16384


class Moments:
    """Standardised functions of each column, and the mean product of each two over the rows that are added."""

    def __init__(self, columns: Sequence[Column], rows: float) -> None:
        most = max(_MOST_FUNCTIONS // len(columns), 1)
        self.functions = [_functions(column, rows, most) for column in columns]
        self.starts = starts_of([functions.shape[1] for functions in self.functions])
        self.rows = rows
        self._products = np.zeros((self.starts[-1], self.starts[-1]))
        self._squared_products = np.zeros_like(self._products)
        self._outcomes = [np.zeros(column.size) for column in columns]
        self._weight = 0.0
        self._shortfall: Floats | float = 0.0

    def add(self, codes: Integers, weights: Floats) -> None:
        """Take in complete rows, as columns by rows."""
        products, squared_products = self._sums(codes, weights)
        self._products += products
        self._squared_products += squared_products
        for total, row in zip(self._outcomes, codes, strict=True):
            total += np.bincount(row, weights, len(total))
        self._weight += weights.sum()

    def make_up_for(self, samples: Integers, share: float) -> None:
        """Aim at the products that, in a mixture where another model has a share, add up to the table's."""
        theirs = self._sums(samples, np.full(samples.shape[1], self._weight / samples.shape[1]))[0]
        self._shortfall = (self._products - theirs) / self._weight * share / (1 - share)

    def _sums(self, codes: Integers, weights: Floats) -> Floats:
        """Return the weighted sums of the products, and of their squares."""
        sums = np.zeros((2, *self._products.shape))
        unit = weights.mean()
        for start in range(0, len(weights), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            parts = [table.T.take(row[block], axis=1) for table, row in zip(self.functions, codes, strict=True)]
            values = np.concatenate(parts)
            weighted = values * np.sqrt(weights[block] / unit).astype(np.float32)
            sums[0] += unit * (weighted @ weighted.T)
            weighted *= values
            sums[1] += unit * (weighted @ weighted.T)
        return sums

    def shares(self, column: int) -> Floats:
        """Return the share of the rows in each outcome of a column."""
        return self._outcomes[column] / self._weight

    def products(self) -> tuple[Floats, Floats]:
        """Return the mean and the variance over the rows of the product of each two functions."""
        means = self._products / self._weight
        return means + self._shortfall, np.maximum(self._squared_products / self._weight - means**2, _LEAST_VARIANCE)


def _functions(column: Column, rows: float, most: int) -> np.ndarray:
    """Return indicators of a column's common states, or its value and indicators of its heaps and thirds or sixths."""
    least_share = min(_LEAST_GROUP / rows, 1 / 6)
    if column.is_ordered:
        count = 6 if rows >= _ROWS_FOR_SIXTHS else 3
        groups = np.minimum((column.levels - column.shares / 2) * count + 1e-9, count - 1).astype(np.int64)
        heaps = np.flatnonzero(column.is_heap & (column.shares > 0.1))
        groups[heaps] = count + np.arange(len(heaps))
        if np.count_nonzero(column.shares) <= 2 * count:
            groups = np.arange(column.size)
        common = np.flatnonzero(np.bincount(groups, column.shares) >= least_share)
        functions = np.column_stack([column.values, groups[:, None] == common])
    else:
        states = column.commonest(_MOST_STATES, among=column.shares >= least_share)
        functions = column.indicators(states[1:] if np.count_nonzero(column.shares) == 2 else states)
    functions = functions[:, :most] - column.shares @ functions[:, :most]
    deviations = np.sqrt(column.shares @ functions**2)
    varies = deviations > 1e-6
    standardised = functions[:, varies] / deviations[varies]
    return np.where(column.shares[:, None] > 0, standardised, 0.0).astype(np.float32)


def match_marginals(tree: LatentTree, moments: Moments) -> None:
    """Scale the emissions until each column has the table's share of each outcome (iterative proportional fitting)."""
    state_shares = tree.state_shares()
    for position in range(len(tree.columns)):
        emissions = tree.emissions_of(position)
        for _ in range(4):
            shares = emissions @ state_shares[tree.node_of[position]]
            emissions *= (moments.shares(position) / np.maximum(shares, 1e-20))[:, None]
            emissions += 1e-15
            emissions /= emissions.sum(axis=0)


class _Block(NamedTuple):
    """The functions of a column or of a child's subtree, and the earlier ones of a node. Its state parts the two."""

    node: int
    earlier: slice
    later: slice


class Mismatch:
    """The penalty ½ Σ w (E[f·g] − the table's mean of f·g)² / Var(f·g), over functions f and g of different columns.

    That is the log-likelihood of one row under a normal approximation, so it adds to the teacher's on the same scale.
    Functions are numbered in the tree's depth-first order, which makes those of each subtree consecutive.
    """

    def __init__(self, tree: LatentTree, moments: Moments) -> None:
        self._tree = tree
        order = tree.shape.columns.tolist()
        self._functions = [moments.functions[position] for position in order]
        self._starts = starts_of([functions.shape[1] for functions in self._functions]).tolist()
        self._subtrees = self._subtree_functions()
        self._blocks = self._all_blocks()

        places = np.concatenate([np.arange(*moments.starts[position : position + 2]) for position in order])
        products, variances = (table[np.ix_(places, places)] for table in moments.products())
        owners = np.repeat(np.arange(len(order)), np.diff(self._starts))
        is_pair = owners[:, None] < owners
        is_clear = products**2 * moments.rows > _CLEAR_Z**2 * variances
        # With far more pairs than rows, the unclear associations are mostly noise, and would cost much likelihood.
        usual_weight = min(2 * moments.rows / max(is_pair.sum(), 1), 1.0)
        weights = is_pair * (usual_weight + _CLEAR_WEIGHT * np.sqrt(usual_weight) * is_clear)
        self._weights = (weights / variances).astype(np.float32)
        self._products = products.astype(np.float32)
        self._means = np.concatenate([moments.shares(k) @ moments.functions[k] for k in order]).astype(np.float32)

    def gradient(self) -> Tables:
        """Return the derivative of the penalty by each of the tree's probabilities, by backpropagation."""
        tree = self._tree
        parents = tree.shape.parents
        transitions = tree.tables.transitions
        shares = tree.state_shares().astype(np.float32)
        expected = self._expectations()

        by_expected = [np.zeros_like(table) for table in expected]
        by_shares = np.zeros_like(shares)
        for node, earlier, later in self._blocks:
            first = self._local(earlier, node)
            second = self._local(later, node)
            products = (expected[node][first] * shares[node]) @ expected[node][second].T
            slopes = self._weights[earlier, later] * (products - self._products[earlier, later])
            pulls = slopes @ expected[node][second]
            by_expected[node][first] += pulls * shares[node]
            by_expected[node][second] += slopes.T @ expected[node][first] * shares[node]
            by_shares[node] += (pulls * expected[node][first]).sum(axis=0)
        slopes = _MEAN_WEIGHT * (expected[0] @ shares[0] - self._means)
        by_expected[0] += np.outer(slopes, shares[0])
        by_shares[0] += slopes @ expected[0]

        by_transitions = np.zeros_like(transitions)
        for node in range(1, len(parents)):
            above = by_expected[parents[node]][self._local(self._subtrees[node], parents[node])]
            by_transitions[node] = above.T @ expected[node]
            by_expected[node] += above @ transitions[node]
        for node in range(len(parents) - 1, 0, -1):
            by_transitions[node] += np.outer(shares[parents[node]], by_shares[node])
            by_shares[parents[node]] += transitions[node] @ by_shares[node]
        by_transitions[0, 0] = by_shares[0]

        by_emissions = np.zeros_like(tree.tables.emissions)
        for place, position in enumerate(tree.shape.columns.tolist()):
            node = tree.node_of[position]
            by_functions = by_expected[node][self._local(self._part(place), node)]
            by_emissions[tree.outcomes_of(position)] = self._functions[place] @ by_functions
        return Tables(by_emissions, by_transitions)

    def _expectations(self) -> list[np.ndarray]:
        """Return for each node the mean of each function in its subtree, as functions by the node's states."""
        tree = self._tree
        expected = [np.empty((part.stop - part.start, tree.states), np.float32) for part in self._subtrees]
        for place, position in enumerate(tree.shape.columns.tolist()):
            node = tree.node_of[position]
            means = self._functions[place].T @ tree.emissions_of(position)
            expected[node][self._local(self._part(place), node)] = means
        for node in range(len(expected) - 1, 0, -1):
            parent = tree.shape.parents[node]
            means = expected[node] @ tree.tables.transitions[node].T
            expected[parent][self._local(self._subtrees[node], parent)] = means
        return expected

    def _subtree_functions(self) -> list[slice]:
        shape = self._tree.shape
        stops = [self._starts[stop] for stop in shape.column_starts[1:]]
        for node in range(len(stops) - 1, 0, -1):
            stops[shape.parents[node]] = max(stops[shape.parents[node]], stops[node])
        return [slice(self._starts[start], stop) for start, stop in zip(shape.column_starts, stops, strict=False)]

    def _all_blocks(self) -> list[_Block]:
        """Return blocks that hold each pair of functions of two columns once, at the node where their paths meet."""
        shape = self._tree.shape
        parts = [(self._tree.node_of[position], self._part(place)) for place, position in enumerate(shape.columns)]
        parts += [(shape.parents[node], self._subtrees[node]) for node in range(1, len(shape.parents))]
        blocks = [_Block(node, slice(self._subtrees[node].start, later.start), later) for node, later in parts]
        return [block for block in blocks if block.earlier.start < block.earlier.stop]

    def _part(self, place: int) -> slice:
        return slice(self._starts[place], self._starts[place + 1])

    def _local(self, part: slice, node: int) -> slice:
        """Return where some functions lie among those of a node's subtree."""
        offset = self._subtrees[node].start
        return slice(part.start - offset, part.stop - offset)
