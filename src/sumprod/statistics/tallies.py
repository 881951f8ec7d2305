"""Counting the outcomes in a slice, and turning counts into the masses of leaves.

A *tally* is one vector over several variables. Each has a run of its outcomes and then one more entry, for its missing
cells; `starts` says where the runs begin. Most slices are so small that handing over the GIL would take longer than
these kernels do, so they keep it.
"""

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.jit import helper, kernel

# The share of a leaf's prior that follows the marginal, so that an outcome that a whole branch lacks does not become
# all but impossible. Chosen by hand.
_MARGINAL_SHARE = 0.1
_LEAST_ROWS = 1e-9  # a leaf with less weight is its prior


@kernel(nogil=False)
def tally(
    codes: Integers, weights: Floats, rows: Integers, variables: Integers, sizes: Integers
) -> tuple[Floats, Integers]:
    """Return the weight of each outcome in a slice, and the starts."""
    starts = np.zeros(len(variables) + 1, np.int64)
    for place in range(len(variables)):
        starts[place + 1] = starts[place] + sizes[variables[place]] + 1
    counts = np.zeros(starts[-1])
    for row in rows:
        cells = codes[row]
        weight = weights[row]
        for place in range(len(variables)):
            counts[np.uint64(starts[place] + cells[np.uint64(variables[place])])] += weight
    return counts, starts


@kernel(nogil=False)
def estimate(
    counts: Floats,
    starts: Integers,
    lengths: Floats,
    marginals: Floats,
    marginal_starts: Integers,
    parents: Floats,
    parent_starts: Integers,
    pseudocount: float,
    smoothing: float,
) -> Floats:
    """Return the masses (n_k + α π_k) / (n + α) for a tally, with 1 in the entries of missing cells.

    The counts n_k of bins are first smoothed along their `lengths`, which are laid out like the marginals and are 0 for
    states. α is the pseudocount. The prior π is mostly the masses of the parent slice, and a little the marginal.
    """
    masses = np.ones(len(counts))
    scratch = np.empty((3, len(counts)))
    for place in range(len(starts) - 1):
        first = starts[place]
        size = starts[place + 1] - first - 1
        marginal = marginals[marginal_starts[place] :]
        parent = parents[parent_starts[place] :]
        leaf = masses[first:]
        total = 0.0
        for outcome in range(size):
            leaf[outcome] = max(counts[first + outcome], 0.0)
            total += leaf[outcome]
        if lengths[marginal_starts[place]] > 0 and smoothing > 0 and total > _LEAST_ROWS:
            _smooth(leaf[:size], total, marginal, lengths[marginal_starts[place] :], smoothing, scratch)
        prior_rows = pseudocount if total > _LEAST_ROWS else 1.0
        for outcome in range(size):
            prior = parent[outcome] + _MARGINAL_SHARE * (marginal[outcome] - parent[outcome])
            leaf[outcome] = (leaf[outcome] + prior_rows * prior) / (total + prior_rows)
    return masses


@helper
def _smooth(counts: Floats, total: float, marginal: Floats, lengths: Floats, smoothing: float, scratch: Floats) -> None:
    """Replace n_k by m_k (K∗n)_k / (K∗m)_k, scaled to the same total, for the marginal m and a Laplace kernel K.

    Only the ratio of the counts to the marginal is smoothed, so the column's own shape, with its spikes, gaps and thin
    tails, survives in every leaf. Both convolutions take one sweep from each side.
    """
    size = len(counts)
    bandwidth = _bandwidth(counts, total, lengths, smoothing)
    decays = scratch[0]  # of the kernel, from each bin to the next
    counts_from_left = scratch[1]
    marginal_from_left = scratch[2]

    carried_counts = 0.0
    carried_marginal = 0.0
    for outcome in range(size):
        counts_from_left[outcome] = carried_counts
        marginal_from_left[outcome] = carried_marginal
        decays[outcome] = np.exp(-(lengths[outcome] + lengths[min(outcome + 1, size - 1)]) / (2 * bandwidth))
        carried_counts = decays[outcome] * (carried_counts + counts[outcome])
        carried_marginal = decays[outcome] * (carried_marginal + marginal[outcome])

    carried_counts = 0.0
    carried_marginal = 0.0
    smoothed_total = 0.0
    for outcome in range(size - 1, -1, -1):
        carried_counts = decays[outcome] * carried_counts + counts[outcome]
        carried_marginal = decays[outcome] * carried_marginal + marginal[outcome]
        blurred_counts = carried_counts + counts_from_left[outcome]
        blurred_marginal = carried_marginal + marginal_from_left[outcome]
        counts[outcome] = marginal[outcome] * blurred_counts / blurred_marginal
        smoothed_total += counts[outcome]
    for outcome in range(size):
        counts[outcome] *= total / smoothed_total


@helper
def _bandwidth(counts: Floats, total: float, lengths: Floats, smoothing: float) -> float:
    """Return `smoothing` × σ n^(−1/5), as in Silverman's rule. A little variance is added, so that it is never 0."""
    edge = 0.0
    mean = 0.0
    mean_square = 0.0
    for outcome in range(len(counts)):
        centre = edge + lengths[outcome] / 2
        mean += counts[outcome] * centre / total
        mean_square += counts[outcome] * centre**2 / total
        edge += lengths[outcome]
    variance = max(mean_square - mean**2, 0.0) + 0.01 / (total + 1)
    return smoothing * np.sqrt(variance) * (total + 1) ** -0.2
