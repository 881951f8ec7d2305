"""Counting the outcomes in a slice, and turning counts into the masses of leaves.

A *tally* is one vector over several variables. Each has a run of its outcomes and then one more place, for its missing
cells; `starts` says where the runs begin. Most slices are so small that handing over the GIL would take longer than
these kernels do, so they keep it.
"""

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.jit import helper, kernel

_MARGINAL_SHARE = 0.1  # of the prior, so that an outcome that a whole branch lacks does not become all but impossible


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
        cells, weight = codes[row], weights[row]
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
    """Return the masses for a tally, with 1 in the places of missing cells.

    The counts of bins are smoothed, along their `lengths`, which are laid out like the marginals and are 0 for states.
    All then gain `pseudocount` rows that are spread mostly like `parents`, and a little like the marginals.
    """
    masses, scratch = np.ones(len(counts)), np.empty((3, len(counts)))
    for place in range(len(starts) - 1):
        first, size = starts[place], starts[place + 1] - starts[place] - 1
        marginal, parent, own = marginals[marginal_starts[place] :], parents[parent_starts[place] :], masses[first:]
        rows = 0.0
        for outcome in range(size):
            own[outcome] = max(counts[first + outcome], 0.0)
            rows += own[outcome]
        if lengths[marginal_starts[place]] > 0 and smoothing > 0 and rows > 1e-9:
            _smooth(own[:size], rows, marginal, lengths[marginal_starts[place] :], smoothing, scratch)
        prior = pseudocount if rows > 1e-9 else 1.0
        for outcome in range(size):
            expected = parent[outcome] + _MARGINAL_SHARE * (marginal[outcome] - parent[outcome])
            own[outcome] = (own[outcome] + prior * expected) / (rows + prior)
    return masses


@helper
def _smooth(counts: Floats, rows: float, marginal: Floats, lengths: Floats, smoothing: float, scratch: Floats) -> None:
    """Smooth the ratio of the counts to the marginal with a Laplace kernel.

    The column's own shape, with its spikes, gaps and thin tails, thus survives in every leaf.
    """
    size, reached, mean, square = len(counts), 0.0, 0.0, 0.0
    for outcome in range(size):
        centre = reached + lengths[outcome] / 2
        mean += counts[outcome] * centre / rows
        square += counts[outcome] * centre**2 / rows
        reached += lengths[outcome]
    bandwidth = smoothing * np.sqrt(max(square - mean**2, 0.0) + 0.01 / (rows + 1)) * (rows + 1) ** -0.2
    decays, seen_before, expected_before = scratch[0], scratch[1], scratch[2]
    seen, expected = 0.0, 0.0
    for outcome in range(size):
        seen_before[outcome], expected_before[outcome] = seen, expected
        decays[outcome] = np.exp(-(lengths[outcome] + lengths[min(outcome + 1, size - 1)]) / (2 * bandwidth))
        seen, expected = decays[outcome] * (seen + counts[outcome]), decays[outcome] * (expected + marginal[outcome])
    seen, expected, total = 0.0, 0.0, 0.0
    for outcome in range(size - 1, -1, -1):
        seen, expected = decays[outcome] * seen + counts[outcome], decays[outcome] * expected + marginal[outcome]
        counts[outcome] = marginal[outcome] * (seen + seen_before[outcome]) / (expected + expected_before[outcome])
        total += counts[outcome]
    for outcome in range(size):
        counts[outcome] *= rows / total
