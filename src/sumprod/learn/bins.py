"""Choosing the bins of a numeric column. All its leaves share them, so the engine runs each leaf as one lookup."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Flags, Floats
from sumprod.data.grids import Listed
from sumprod.data.variables import ABSENT, Count, Date, Ordered, Real
from sumprod.errors import InputError
from sumprod.leaves import Histogram, Ramp

LEAST_ROWS = 5  # that must share a value, or a bin of their own, before a model may show it

# The other constants were chosen by hand.
_LEAST_GAIN = 6.0  # nats of likelihood that pay for one more edge
_LEAST_STEP = 4.0  # the ratio of the densities on its two sides; rounding alone makes smaller steps
_REFINEMENTS = 5
_TAIL_STEPS = np.array([0.15, 0.4, 1.5])  # further edges at each end, in bins
_LONGEST_STRETCH = 0.25  # so that one wide gap does not set the bandwidth of all smoothing
_MOST_CUTS = 4000  # to try: a long column offers so many evenly spaced ones, and those beside its widest gaps
_HEAP_RATIO = 4.0  # by which a value's count exceeds what its surroundings give one cell
_ENDS_OF_SCALES = (1.0, 10.0, 100.0)  # a column whose greatest value is one of these is taken to end there
_ENDLESS = 40.0  # mean excesses; an exponential tail has no mass that far out
_NEWTON_STEPS = 60


class _Values(NamedTuple):
    """The distinct cells of a column in rising order, and the weight of each."""

    cells: Floats
    counts: Floats
    whole: bool

    def weight_below(self, edges: Floats) -> Floats:
        """Return the weight of the cells that are less than each edge."""
        return np.append(0.0, np.cumsum(self.counts))[np.searchsorted(self.cells, edges)]


def usual_bin_count(rows: float) -> int:
    """Return a number of quantile bins that grows as the cube root of the rows, as is best for a histogram."""
    return int(np.clip(3.5 * rows ** (1 / 3), 6, 56))


def fine_bin_count(rows: float) -> int:
    """Return the number of quantile bins for the default model, whose teacher fills them however few the rows are."""
    return int(np.clip(4 * rows ** (1 / 3), 24, 96))


def histogram_of(
    variable: Ordered, cells: Floats, weights: Floats, bins: int | None = None, cuts: ArrayLike = ()
) -> Histogram:
    """Return bins for the observed cells of a variable.

    They start as `bins` quantiles, and are cut further where the density is far from flat, as at gaps. Each of `cuts`
    starts a bin. A value that is heavy for its place gets a bin or a point mass of its own. Exponential tails give
    every unseen value a likelihood, but stop at zero for a count, and for a real variable with no negative cell.

    >>> from sumprod import Count
    >>> histogram_of(Count("visits"), np.array([1.0, 2, 3]), np.array([20.0, 10, 10])).edges
    (0.0, 1.0, 2.0, 3.0, 4.0, inf)
    """
    values = _distinct_values(variable, cells, weights)
    if isinstance(variable.grid, Listed) and not isinstance(variable, Date):
        edges = np.arange(len(variable.grid.values) + 1.0)
    else:
        edges = _edges(variable, values, bins or usual_bin_count(values.counts.sum()), np.asarray(cuts, float))
    slopes = _slopes(edges, values)
    if variable.optional:
        return _with_absent_bin(edges, slopes, values.whole)
    return Histogram(tuple(edges), tuple(slopes), values.whole)


def bin_lengths(family: Histogram, masses: Floats) -> Floats:
    """Return how far smoothing travels to cross each bin: its mass, or more where the column is sparse.

    Counts thus spread neither across a heavy value nor across a valley between two groups.
    """
    widths = np.diff(family.edges)
    plain = np.flatnonzero((widths > 0) & (widths < np.inf))
    if not len(plain):
        return masses
    densities = masses[plain] / widths[plain]
    stretched = masses[plain] * np.sqrt(np.median(densities) / densities)
    lengths = masses.copy()
    lengths[plain] = np.maximum(masses[plain], np.minimum(stretched, _LONGEST_STRETCH))
    return lengths


def _distinct_values(variable: Ordered, cells: Floats, weights: Floats) -> _Values:
    values, place = np.unique(cells, return_inverse=True)
    if np.abs(values).max() >= (2.0**52 if variable.whole else 1e150):
        raise InputError(f"{variable.name} holds {values[np.abs(values).argmax()]:g}, which is too large to model.")
    counts = np.bincount(place, weights).astype(float)
    if not variable.whole:
        values, counts = _without_near_ties(values, counts)
    return _Values(values, counts, variable.whole)


def _without_near_ties(values: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return the commonest of each run of values that differ only by rounding error, such as 0.3 and 0.1 + 0.2."""
    is_first = np.append(True, np.diff((values.view(np.int64) + 8) >> 4) != 0)  # rounded by the last four bits
    if is_first.all():
        return values, counts
    firsts = np.flatnonzero(is_first)
    return values[np.lexsort((-counts, np.cumsum(is_first)))[firsts]], np.add.reduceat(counts, firsts)


def _edges(variable: Ordered, values: _Values, bins: int, cuts: Floats) -> Floats:
    """Return all the edges of a histogram, in which that of a point mass stands twice."""
    cells, counts, whole = values
    floor, ceiling = _limits(variable, cells)
    is_heavy = _are_heavy(values, bins)
    lows, highs = _extents(values)
    lows = np.where(is_heavy, cells, np.maximum(lows, floor))
    highs = np.where(is_heavy, cells + whole, np.minimum(highs, ceiling))

    light = values._replace(counts=np.where(is_heavy, 0.0, counts))
    quantiles = _quantile_edges(light, highs, max(round(bins * light.counts.sum() / counts.sum()), 1))
    fixed = np.concatenate([lows[:1], highs[-1:], lows[is_heavy], highs[is_heavy]])
    edges = np.union1d(fixed, quantiles)
    spread = values if whole else light  # a point mass would hide the density around it
    edges = _refined(edges, np.unique([lows, highs]), spread, most=len(edges) + bins + 8)
    edges = _without_small_bins(edges, fixed, spread)

    # Where an extreme value is rare, the tail begins some rows before it, so that no edge tells of it.
    if counts[0] < LEAST_ROWS and not is_heavy[0]:
        is_inner = (values.weight_below(edges) >= LEAST_ROWS) | (edges >= cells[is_heavy].min(initial=np.inf))
        edges = edges[is_inner] if is_inner[:-1].any() else highs[[(len(cells) - 1) // 2, -1]]
    ends_scale = not isinstance(variable, Date) and variable.numbers_of(cells[-1:])[0] in _ENDS_OF_SCALES
    if ends_scale and counts.sum() >= 10 * LEAST_ROWS:
        edges = np.append(edges[edges <= cells[-1]], cells[-1] + whole)
    elif counts[-1] < LEAST_ROWS and not is_heavy[-1]:
        weight_above = counts.sum() - values.weight_below(edges)
        is_inner = (weight_above >= LEAST_ROWS) | (edges <= highs[is_heavy].max(initial=-np.inf))
        edges = edges[is_inner] if is_inner.any() else edges[:1]

    is_new = (cuts > floor) & (cuts < ceiling) & ~np.isin(cuts, np.nextafter(cells[is_heavy], np.inf))
    edges = np.unique(np.concatenate([[floor], edges, cuts[is_new], [ceiling]]))
    return edges if whole else np.sort(np.concatenate([edges, cells[is_heavy]]))


def _limits(variable: Ordered, cells: Floats) -> tuple[float, float]:
    """Return the first and the last edge, outside which a value is impossible."""
    if isinstance(variable.grid, Listed):
        return 0.0, float(len(variable.grid.values))
    zero = float(variable.positions_of(np.zeros(1))[0])
    if isinstance(variable, Count | Real) and cells[0] >= zero:
        return float(np.ceil(zero)) + 0.0, np.inf
    return -np.inf, np.inf


def _quantile_edges(values: _Values, highs: Floats, bins: int) -> Floats:
    """Return edges between equal shares of the weight. The tails get more, as their values lie far apart."""
    reached = np.cumsum(values.counts)
    tail = _TAIL_STEPS / bins if bins > 5 else np.zeros(0)
    levels = np.concatenate([tail, np.arange(1, bins) / bins, 1 - tail])
    edges, weight_before = [], 0.0
    for last in np.unique(np.searchsorted(reached, levels * reached[-1])).tolist():
        if min(reached[last] - weight_before, reached[-1] - reached[last]) >= min(LEAST_ROWS, reached[-1] / 4):
            edges.append(highs[last])
            weight_before = reached[last]
    return np.array(edges, float)


def _extents(values: _Values) -> tuple[Floats, Floats]:
    """Return the range that each distinct value stands for: halfway to the next, unless a wide gap lies between."""
    cells = values.cells
    gaps = np.diff(cells)
    if not len(gaps):
        return cells.copy(), cells + values.whole
    gap_before = np.append(gaps[0], gaps)
    gap_after = np.append(gaps, gaps[-1])
    places = np.arange(len(cells))
    usual_before = (cells - cells[np.maximum(places - 4, 0)]) / np.clip(places, 1, 4)
    usual_after = (cells[np.minimum(places + 4, places[-1])] - cells) / np.clip(places[::-1], 1, 4)
    lows = cells - np.minimum(gap_before / 2, np.where(usual_after > 0, 2 * usual_after, np.inf))
    highs = cells + np.minimum(gap_after / 2, np.where(usual_before > 0, 2 * usual_before, np.inf))
    lows[1:] = np.where(lows[1:] - highs[:-1] < 1e-6 * gaps, highs[:-1], lows[1:])  # equal but for rounding
    if values.whole:
        lows = np.minimum(np.floor(lows) + 1, cells)
        highs = np.floor(highs) + 1
        # An end that several rows share is where the scale stops.
        lows[0] = cells[0] if values.counts[0] >= LEAST_ROWS else lows[0]
        highs[-1] = cells[-1] + 1 if values.counts[-1] >= LEAST_ROWS else highs[-1]
        return lows, highs
    return np.minimum(lows, cells), np.maximum(highs, np.nextafter(cells, np.inf))


def _are_heavy(values: _Values, bins: int) -> Flags:
    """Return which distinct values are common enough, or stand out enough from their surroundings, to be kept apart."""
    cells, counts, whole = values
    if len(cells) == 1:
        return np.ones(1, bool)
    shares = counts / counts.sum()
    places = np.arange(len(cells))
    if whole:
        first = np.maximum(places - 3, 0)
        last = np.minimum(places + 3, places[-1])
        reached = np.append(0.0, np.cumsum(counts))
        around = (reached[last + 1] - reached[first] - counts) / (cells[last] - cells[first])
        is_common = shares >= 0.5 / bins
    else:  # rounding alone makes real values repeat, so it takes more for one to be a point mass
        padded = np.pad(counts, 2, mode="reflect")
        around = np.maximum.reduce([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]])
        is_common = shares >= 0.15
    is_heap = (counts >= _HEAP_RATIO * (around + 0.3)) & (shares >= (0.05 if whole else 0.5) / bins)
    is_heap[np.argsort(-counts * is_heap, kind="stable")[bins // 2 :]] = False
    return (is_heap | is_common) & (counts >= LEAST_ROWS)


def _refined(edges: Floats, cuts: Floats, values: _Values, most: int) -> Floats:
    """Return the edges and, round by round, the cut of each bin that most raises the likelihood, if it does enough."""
    cuts = cuts[(cuts > edges[0]) & (cuts < edges[-1])]
    if len(cuts) > 4 * _MOST_CUTS:
        widest = np.argpartition(np.diff(cuts), -_MOST_CUTS)[-_MOST_CUTS:]
        cuts = np.unique(np.concatenate([cuts[:: len(cuts) // _MOST_CUTS], cuts[widest], cuts[widest + 1]]))
    below_cut = values.weight_below(cuts)
    for _ in range(_REFINEMENTS):
        below_edge = values.weight_below(edges)
        cut_bin = np.searchsorted(edges, cuts, side="right") - 1
        left = below_cut - below_edge[cut_bin]
        right = below_edge[cut_bin + 1] - below_cut
        log_left = _log_density(left, cuts - edges[cut_bin])
        log_right = _log_density(right, edges[cut_bin + 1] - cuts)
        log_uncut = _log_density(np.diff(below_edge), np.diff(edges))[cut_bin]
        gains = left * log_left + right * log_right - (left + right) * log_uncut
        is_good = (gains > _LEAST_GAIN) & (np.abs(log_left - log_right) > np.log(_LEAST_STEP))
        good = np.flatnonzero(is_good)
        good = good[np.argsort(-gains[good], kind="stable")]
        best = good[np.sort(np.unique(cut_bin[good], return_index=True)[1])][: max(most - len(edges), 0)]
        if not len(best):
            break
        edges = np.union1d(edges, cuts[best])
    return edges


def _without_small_bins(edges: Floats, fixed: Floats, values: _Values) -> Floats:
    """Return the edges after each bin of too few rows has joined its nearest neighbour with rows, or else the gaps."""
    least = min(LEAST_ROWS, values.counts.sum() / 4)
    while True:
        counts = np.diff(values.weight_below(edges))
        is_free = ~np.isin(edges, fixed)
        small = np.flatnonzero((counts > 0) & (counts < least - 1e-9) & (is_free[:-1] | is_free[1:]))
        if not len(small):
            return edges
        free_edges = [edge for edge in (small[0], small[0] + 1) if is_free[edge]]
        toward_rows = [edge for edge in free_edges if min(counts[edge - 1], counts[edge]) > 0]
        after = np.searchsorted(values.cells, edges[toward_rows])
        distances = values.cells[after] - values.cells[after - 1]
        edges = np.delete(edges, toward_rows[distances.argmin()] if toward_rows else free_edges)


def _log_density(count: Floats, width: Floats) -> Floats:
    return np.log(np.maximum(count, 1e-300)) - np.log(np.maximum(width, 1e-300))


def _slopes(edges: Floats, values: _Values) -> Floats:
    """Return the slope of each bin's log-density. It gives the bin the mean of its rows, where flatness would not."""
    cells, counts, whole = values
    lows, highs, slopes = Histogram.closed_ranges(edges, whole)
    place = np.searchsorted(lows, cells, side="right") - 1
    totals = np.bincount(place, counts, len(lows))
    # Means are taken from the inner end of each bin, since sums of large numbers would lose the digits that matter.
    anchors = np.append(highs[0] if len(lows) > 1 else lows[0], lows[1:])
    means = anchors + np.bincount(place, counts * (cells - anchors[place]), len(lows)) / np.maximum(totals, 1e-300)

    # An outer bin without rows falls away from the others.
    if not totals[0]:
        slopes[0] = 1 / _tail_length(-cells[::-1], whole)
    if not totals[-1]:
        slopes[-1] = -1 / _tail_length(cells, whole)
    for end, sign in ((0, 1), (-1, -1)):
        excess = max(abs(means[end] - anchors[end]), 0.05 if whole else 1e-150)
        if totals[end] and highs[end] - lows[end] > _ENDLESS * excess:
            slopes[end] = sign * (np.log1p(1 / excess) if whole else 1 / excess)

    bounded = np.flatnonzero((totals > 0) & (highs > lows) & (slopes == 0))
    widths = (highs - lows)[bounded]
    shares = np.clip((means - lows)[bounded] / widths, 1e-9, 1 - 1e-9)
    spread = np.sqrt(np.cov(cells, aweights=counts, ddof=0))
    is_off_centre = np.abs(shares - 0.5) * np.sqrt(12 * totals[bounded]) > 2.5  # in standard errors
    is_sloped = is_off_centre | (widths > spread / 2)
    sloped = bounded[is_sloped]
    slopes[sloped] = _slopes_for_means(widths[is_sloped], (shares * widths)[is_sloped], totals[sloped], whole)
    return slopes


def _slopes_for_means(widths: Floats, means: Floats, totals: Floats, whole: bool) -> Floats:
    """Return the slopes of ramps from zero with given means, by Newton's method: d mean / d slope is the variance."""
    margins = 0.1 / (totals + 1)  # all rows may lie at one end, and the next value must stay possible
    means = np.clip(means, margins, widths - margins) if whole else means / widths
    ramps = np.array([np.zeros(len(widths)), widths if whole else np.ones(len(widths)), np.zeros(len(widths))])
    for _ in range(_NEWTON_STEPS):
        mean, variance = Ramp(whole).moments(-np.inf, np.inf, ramps)
        if ((means - mean) ** 2 <= 1e-6 * variance).all():
            break
        ramps[2] += (means - mean) / variance
    return ramps[2] if whole else ramps[2] / widths


def _tail_length(cells: Floats, whole: bool) -> float:
    """Return the mean excess of the largest few distinct values, which is the scale of an exponential tail."""
    top = cells[-6:]
    if len(top) == 1:
        return 0.5 if whole else max(0.01 * abs(top[0]), 1e-6)
    return max(float(np.median(top[1:] - top[0])) / (2 if whole else 1), 1e-150)


def _with_absent_bin(edges: Floats, slopes: Floats, whole: bool) -> Histogram:
    """Return a histogram whose first bin is the cell that does not apply. The next bin reaches up from there.

    If that one is only a gap below the least value, it falls so steeply that anything drawn from it is absent too.
    """
    absent = [ABSENT, ABSENT + whole]
    if np.isinf(edges[0]):
        return Histogram((*absent, *edges[1:]), (0.0, *slopes), whole)
    return Histogram((*absent, *edges), (0.0, -1.0, *slopes), whole)
