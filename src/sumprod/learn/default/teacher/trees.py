"""Decision trees that split only where a G-test finds that the distribution of one column changes.

Features are bytes. A split is a set of their values, kept as 256 bits.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.jit import helper, kernel

LEAF = -1
_MOST_CLASSES = 8  # into which a node puts the outcomes for its tests; chosen by hand


class Tree(NamedTuple):
    """Nodes, of which the root is the first. A node's right child follows its left one."""

    feature: Integers  # LEAF if it has no children
    left: Integers
    goes_left: np.ndarray  # nodes by four words of bits
    start: Integers  # of its rows in `rows`
    stop: Integers
    rows: Integers


class Problem(NamedTuple):
    """Features, as features by rows, and the outcome to predict in each row."""

    features: np.ndarray
    is_ordered: Flags  # by feature
    outcomes: Integers
    size: int  # the number of outcomes
    is_outcome_ordered: bool


class Growth(NamedTuple):
    """When a tree stops growing, and how much it leaves to chance."""

    least_rows: int  # in a leaf
    least_z: float  # of the test of a split, as a standard normal deviate
    share_tried: float  # of the features, at each node; the others are tried if these do not split it


def grow(problem: Problem, rows: Integers, growth: Growth, seed: int) -> Tree:
    """Return the tree for some rows."""
    room = 2 * (len(rows) // growth.least_rows) + 1
    feature, left, start, stop = np.full((4, room), LEAF, np.int32)
    tree = Tree(feature, left, np.zeros((room, 4), np.uint64), start, stop, rows.astype(np.int32))
    count = _grow(problem, growth, tree, seed)
    return Tree(feature[:count], left[:count], tree.goes_left[:count], start[:count], stop[:count], tree.rows)


@kernel
def leaves_of(tree: Tree, features: np.ndarray) -> Integers:
    """Return the leaf that each row reaches."""
    leaves = np.zeros(features.shape[1], np.int32)
    for row in range(len(leaves)):
        node = 0
        while tree.feature[node] != LEAF:
            node = tree.left[node] + 1 - _is_set(tree.goes_left, node, features[tree.feature[node], row])
        leaves[row] = node
    return leaves


@helper
def _is_set(bits: np.ndarray, node: int, value: int) -> np.int64:
    return np.int64((bits[node, value >> 6] >> np.uint64(value & 63)) & np.uint64(1))


@kernel
def _grow(problem: Problem, growth: Growth, tree: Tree, seed: int) -> int:
    """Fill in the tree, and return its number of nodes."""
    np.random.seed(seed)  # noqa: NPY002 (Numba keeps this generator for each thread)
    classes = np.empty(len(tree.rows), np.uint8)
    table = np.zeros((256, _MOST_CLASSES), np.int32)
    goes_left = np.zeros(256, np.bool_)
    tree.start[0] = 0
    tree.stop[0] = len(tree.rows)
    node = 0
    count = 1
    while node < count:
        rows = tree.rows[tree.start[node] : tree.stop[node]]
        if len(rows) >= 2 * growth.least_rows:
            totals = _classify(problem, rows, classes)
            best = 0.0
            order = np.random.permutation(len(problem.features))  # noqa: NPY002
            for tried in range(len(order) if np.count_nonzero(totals) > 1 else 0):
                if best > 0 and tried >= growth.share_tried * len(order):
                    break
                feature = order[tried]
                values = _cross_tabulate(problem.features[feature], rows, classes, table)
                merit = _best_split(table, values, totals, problem.is_ordered[feature], growth, goes_left)
                for value in values:
                    table[value] = 0
                if merit > best:
                    best = merit
                    tree.feature[node] = feature
                    tree.goes_left[node] = 0
                    for value in range(256):
                        tree.goes_left[node, value >> 6] |= np.uint64(goes_left[value]) << np.uint64(value & 63)
            if best > 0:
                middle = tree.start[node] + _partition(rows, problem.features[tree.feature[node]], tree, node)
                tree.left[node] = count
                tree.start[count] = tree.start[node]
                tree.stop[count] = tree.start[count + 1] = middle
                tree.stop[count + 1] = tree.stop[node]
                count += 2
        node += 1
    return count


@kernel
def _classify(problem: Problem, rows: Integers, classes: np.ndarray) -> Floats:
    """Put the outcomes of a node's rows into a few classes, and return the size of each.

    Ordered outcomes are cut at quantiles within the node, so that the test looks ever more closely further down.
    """
    counts = np.zeros(problem.size)
    for row in rows:
        counts[problem.outcomes[row]] += 1
    seen = np.flatnonzero(counts)
    wanted = min(max(int(math.log2(len(rows) / 4) * 0.8), 2), _MOST_CLASSES)
    class_of = np.zeros(problem.size, np.uint8)
    if problem.is_outcome_ordered and len(seen) > wanted:
        capped = counts[seen]
        for _ in range(3):  # a heap fills one class, however large it is
            capped = np.minimum(capped, max(capped.sum() / wanted, 1.0))
        below = 0.0
        total = capped.sum()
        for place in range(len(seen)):
            class_of[seen[place]] = int((below + capped[place] / 2) / total * wanted)
            below += capped[place]
    else:
        ranking = seen[np.argsort(-counts[seen], kind="mergesort")]
        for place in range(len(ranking)):
            class_of[ranking[place]] = place % _MOST_CLASSES
    totals = np.zeros(_MOST_CLASSES)
    for place in range(len(rows)):
        classes[place] = class_of[problem.outcomes[rows[place]]]
        totals[classes[place]] += 1
    return totals


@kernel
def _cross_tabulate(feature: np.ndarray, rows: Integers, classes: np.ndarray, table: Integers) -> Integers:
    """Count the rows by value and class in a table of zeros, and return the values that occur."""
    occurs = np.zeros(256, np.bool_)
    for place in range(len(rows)):
        value = feature[rows[place]]
        table[value, classes[place]] += 1
        occurs[value] = True
    return np.flatnonzero(occurs)


@kernel(fastmath={"reassoc", "contract", "nsz", "arcp"})
def _best_split(
    table: Integers, values: Integers, totals: Floats, is_ordered: bool, growth: Growth, goes_left: Flags
) -> float:
    """Return the merit of one feature's best split, or 0 if none is significant, and mark the values that go left."""
    if len(values) < 2:
        return 0.0
    rows = totals.sum()
    if not is_ordered and len(values) > 2:
        values = values[np.argsort(_first_axis(table, values, totals), kind="mergesort")]

    # Pearson's statistic finds the cut, as it needs no logarithms.
    left = np.zeros(_MOST_CLASSES)
    inverse = 1 / np.maximum(totals, 1.0)
    best = 0.0
    cut = -1
    for place in range(len(values) - 1):
        on_left = squares = 0.0
        for group in range(_MOST_CLASSES):
            left[group] += table[values[place], group]
            on_left += left[group]
            squares += left[group] ** 2 * inverse[group]
        if min(on_left, rows - on_left) >= growth.least_rows:
            statistic = (squares * rows - on_left**2) * rows / (on_left * (rows - on_left))
            if statistic > best:
                best = statistic
                cut = place
    freedom = np.count_nonzero(totals) - 1.0 + (0.5 * math.log2(len(values) - 1) if is_ordered else len(values) - 2.0)
    # Wilson and Hilferty's approximation to a quantile of the chi-squared distribution.
    needed = freedom * (1 - 2 / (9 * freedom) + growth.least_z * math.sqrt(2 / (9 * freedom))) ** 3
    if cut < 0 or best < 0.7 * needed:
        return 0.0

    left[:] = 0.0
    for value in values[: cut + 1]:
        left += table[value]
    statistic = 2 * (_log_likelihood(left) + _log_likelihood(totals - left) - _log_likelihood(totals))
    if is_ordered:
        goes_left[:] = np.arange(256) <= (values[cut] + values[cut + 1] - 1) // 2
    else:
        goes_left[:] = 2 * left.sum() > rows  # values that the node has not seen go with most rows
        goes_left[values[: cut + 1]] = True
        goes_left[values[cut + 1 :]] = False
    return statistic - freedom if statistic > needed else 0.0


@kernel
def _first_axis(table: Integers, values: Integers, totals: Floats) -> Floats:
    """Return where each state lies on the first axis of a correspondence analysis, found by reciprocal averaging."""
    class_places = np.arange(_MOST_CLASSES) * 1.0
    places = np.zeros(len(values))
    for _ in range(4):
        class_places -= (class_places * totals).sum() / totals.sum()
        sums = np.zeros(_MOST_CLASSES)
        for k in range(len(values)):
            counts = table[values[k]]
            places[k] = (counts * class_places).sum() / counts.sum()
            sums += places[k] * counts
        class_places = sums / np.maximum(totals, 1.0)
    return places


@helper
def _log_likelihood(counts: Floats) -> float:
    total = result = 0.0
    for count in counts:
        total += count
        result += count * math.log(count) if count > 0 else 0.0
    return result - total * math.log(total)


@kernel
def _partition(rows: Integers, feature: np.ndarray, tree: Tree, node: int) -> int:
    """Move the rows that go left to the front, in their order, and return their number."""
    on_right = np.empty_like(rows)
    left = right = 0
    for row in rows:
        goes_left = int(_is_set(tree.goes_left, node, feature[row]))
        rows[left] = on_right[right] = row
        left += goes_left
        right += 1 - goes_left
    rows[left:] = on_right[:right]
    return left
