"""Choosing the bins of a numeric column. All its leaves share them, so the engine runs each leaf as one lookup."""

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Flags, Floats
from sumprod.data.variables import Count, Real, Variable
from sumprod.errors import InputError
from sumprod.learn.training import Sample
from sumprod.leaves import Histogram

_LEAST_GAIN = 6.0  # nats of likelihood that pay for one more edge
_LEAST_STEP = 4.0  # the ratio of the densities on its two sides; rounding alone makes smaller steps
_REFINEMENTS = 5
_TAIL_STEPS = np.array([0.15, 0.4, 1.5])  # further edges at each end, in bins
_TREE_CELLS, _TREE_LEAVES = 300_000, 64
_LONGEST_STRETCH = 0.25  # so that one wide gap does not set the bandwidth of all smoothing
_MOST_CUTS = 4000  # to try: a long column offers so many evenly spaced ones, and those beside its widest gaps


def histogram_of(
    variable: Variable, cells: Floats, weights: Floats, bins: int | None = None, cuts: ArrayLike = ()
) -> Histogram:
    """Return bins for the observed cells of a variable.

    They start as `bins` quantiles and any `cuts`, and are cut further where the density is far from flat, as at gaps.
    A value that is heavy for its place gets a bin or a point mass of its own. Exponential tails give every unseen value
    a likelihood, but stop at zero for a count, and for a real variable with no negative cell.

    >>> from sumprod import Count
    >>> histogram_of(Count("visits"), np.array([1.0, 1, 2, 3]), np.ones(4)).edges
    (0.0, 1.0, 2.0, 3.0, 4.0, inf)
    """
    values, position = np.unique(cells, return_inverse=True)
    if np.abs(values).max() >= (2.0**52 if variable.whole else 1e150):
        raise InputError(f"{variable.name} holds {values[np.abs(values).argmax()]:g}, which is too large to model.")
    counts = np.bincount(position, weights).astype(float)
    if not variable.whole:
        values, counts = _without_near_ties(values, counts)
    bins = bins or int(np.clip(3.5 * counts.sum() ** (1 / 3), 6, 56))
    lows, highs = _extents(values, variable.whole)
    floor = 0.0 if values[0] >= 0 and isinstance(variable, Count | Real) else -np.inf
    lows = np.maximum(lows, floor)
    heavy = _are_heavy(counts, bins, variable.whole)
    lows[heavy], highs[heavy] = values[heavy], values[heavy] + variable.whole

    reached = np.cumsum(counts)
    quantiles = np.searchsorted(reached, _levels(bins) * reached[-1])
    quantiles = np.append(quantiles, np.searchsorted(values, cuts, side="right") - 1)
    if not variable.whole:  # a point mass already ends a bin, and would hide the density around it
        quantiles, counts = quantiles[~heavy[quantiles]], np.where(heavy, 0.0, counts)
    edges = np.unique(np.concatenate([lows[:1], highs[-1:], highs[quantiles], lows[heavy], highs[heavy]]))
    edges = _refined(edges, np.unique([lows, highs]), values, counts, most=2 * bins + 8)
    if not variable.whole:
        edges = np.sort(np.concatenate([edges, values[heavy]]))

    rise, fall = 1 / _tail_length(-values[::-1], variable.whole), -1 / _tail_length(values, variable.whole)
    below = [floor] if floor < edges[0] else []
    slopes = [rise] * len(below) + [0.0] * (len(edges) - 1) + [fall]
    return Histogram((*below, *edges, np.inf), tuple(slopes), variable.whole)


def cuts_for_target(sample: Sample, target: int, is_discrete: bool) -> list[Floats]:
    """Return for each variable where a small decision tree for a target cuts it. No bin should straddle these."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    known = np.flatnonzero(~np.isnan(sample.cells[target]))
    cells, weights = sample.take(known[:: len(known) * len(sample.cells) // _TREE_CELLS + 1])
    inputs = np.clip(cells, -1e30, 1e30)  # the tree works in float32
    inputs[target] = 0.0
    if not len(weights):
        return [np.zeros(0)] * len(cells)
    is_classified = is_discrete and len(np.unique(cells[target])) <= min(_TREE_LEAVES, len(weights) / 2)
    grow = DecisionTreeClassifier if is_classified else DecisionTreeRegressor
    leaves = int(np.clip(len(weights) ** 0.5, 2, _TREE_LEAVES))
    tree = grow(max_leaf_nodes=leaves, min_samples_leaf=3, random_state=0).fit(inputs.T, cells[target], weights).tree_
    return [tree.threshold[tree.feature == position] for position in range(len(cells))]


def bin_lengths(family: Histogram, masses: Floats) -> Floats:
    """Return how far smoothing travels to cross each bin: its mass, or more where the column is sparse.

    Counts thus spread neither across a heavy value nor across a valley between two groups.
    """
    widths = np.diff(family.edges)
    plain = np.flatnonzero((widths > 0) & (widths < np.inf))
    if not len(plain):
        return masses
    densities, lengths = masses[plain] / widths[plain], masses.copy()
    stretched = masses[plain] * np.sqrt(np.median(densities) / densities)
    lengths[plain] = np.maximum(masses[plain], np.minimum(stretched, _LONGEST_STRETCH))
    return lengths


def _levels(bins: int) -> Floats:
    """Return the shares of a column below its inner edges. The tails get more, as their values lie far apart."""
    tail = _TAIL_STEPS / bins if bins > 5 else np.zeros(0)
    return np.concatenate([tail, np.arange(1, bins) / bins, 1 - tail])


def _without_near_ties(values: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return the commonest of each run of values that differ only by rounding error, such as 0.3 and 0.1 + 0.2."""
    is_first = np.append(True, np.diff((values.view(np.int64) + 8) >> 4) != 0)  # rounded by the last four bits
    if is_first.all():
        return values, counts
    firsts = np.flatnonzero(is_first)
    return values[np.lexsort((-counts, np.cumsum(is_first)))[firsts]], np.add.reduceat(counts, firsts)


def _extents(values: Floats, whole: bool) -> tuple[Floats, Floats]:
    """Return the range that each distinct value stands for: halfway to the next, unless a wide gap lies between."""
    gaps = np.diff(values)
    if not len(gaps):
        return values.copy(), values + whole
    before, after = np.append(gaps[0], gaps), np.append(gaps, gaps[-1])
    places = np.arange(len(values))
    usual_before = (values - values[np.maximum(places - 4, 0)]) / np.clip(places, 1, 4)
    usual_after = (values[np.minimum(places + 4, places[-1])] - values) / np.clip(places[::-1], 1, 4)
    lows = values - np.minimum(before / 2, np.where(usual_after > 0, 2 * usual_after, np.inf))
    highs = values + np.minimum(after / 2, np.where(usual_before > 0, 2 * usual_before, np.inf))
    lows[1:] = np.where(lows[1:] - highs[:-1] < 1e-6 * gaps, highs[:-1], lows[1:])  # equal but for rounding
    if whole:
        return np.minimum(np.floor(lows) + 1, values), np.floor(highs) + 1
    return np.minimum(lows, values), np.maximum(highs, np.nextafter(values, np.inf))


def _are_heavy(counts: Floats, bins: int, whole: bool) -> Flags:
    """Return which distinct values are common enough, or stand out enough from their neighbours, to be kept apart."""
    share = counts / counts.sum()
    padded = np.pad(counts, 2, mode="reflect")
    around = np.maximum.reduce([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]])
    stands_out = (counts >= 5) & (counts >= 4 * around) & (share >= (0.004 if whole else 0.02))
    # Rounding alone makes real values repeat, so it takes more for one to be a point mass.
    is_common = share >= 1 / bins if whole else (share >= 0.15) & (counts >= 5)
    return stands_out | is_common | (len(counts) == 1)


def _refined(edges: Floats, cuts: Floats, values: Floats, counts: Floats, most: int) -> Floats:
    """Return the edges and, round by round, the cut of each bin that most raises the likelihood, if it does enough."""
    cuts = cuts[(cuts > edges[0]) & (cuts < edges[-1])]
    if len(cuts) > 4 * _MOST_CUTS:
        widest = np.argpartition(np.diff(cuts), -_MOST_CUTS)[-_MOST_CUTS:]
        cuts = np.unique(np.concatenate([cuts[:: len(cuts) // _MOST_CUTS], cuts[widest], cuts[widest + 1]]))
    reached = np.append(0.0, np.cumsum(counts))
    below_cut = reached[np.searchsorted(values, cuts)]

    def log_density(count: Floats, width: Floats) -> Floats:
        return np.log(np.maximum(count, 1e-300)) - np.log(np.maximum(width, 1e-300))

    for _ in range(_REFINEMENTS):
        below, own = reached[np.searchsorted(values, edges)], np.searchsorted(edges, cuts, side="right") - 1
        left, right = below_cut - below[own], below[own + 1] - below_cut
        on_left, on_right = log_density(left, cuts - edges[own]), log_density(right, edges[own + 1] - cuts)
        gains = left * on_left + right * on_right - (left + right) * log_density(np.diff(below), np.diff(edges))[own]
        good = np.flatnonzero((gains > _LEAST_GAIN) & (np.abs(on_left - on_right) > np.log(_LEAST_STEP)))
        good = good[np.argsort(-gains[good], kind="stable")]
        best = good[np.sort(np.unique(own[good], return_index=True)[1])][: max(most - len(edges), 0)]
        if not len(best):
            break
        edges = np.union1d(edges, cuts[best])
    return edges


def _tail_length(values: Floats, whole: bool) -> float:
    """Return the mean excess of the largest few distinct values, which is the scale of an exponential tail."""
    top = values[-6:]
    if len(top) == 1:
        return 0.5 if whole else max(0.01 * abs(top[0]), 1e-6)
    return max(float(np.mean(top[1:] - top[0])) / (2 if whole else 1), 1e-150)
