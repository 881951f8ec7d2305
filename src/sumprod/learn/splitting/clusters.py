"""Two clusters of rows, by EM on a mixture of two products of leaves."""

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.jit import kernel
from sumprod.learn.splitting.tallies import estimate, tally

_MOST_ROWS = 2000  # EM runs on a sample of the slice


@kernel
def two_clusters(
    codes: Integers,
    weights: Floats,
    rows: Integers,
    variables: Integers,
    sizes: Integers,
    is_ordered: Flags,
    marginals: Floats,
    marginal_starts: Integers,
    seed: int,
    warm: int,
    steps: int,
    noise: float,
    alpha: float,
    smoothing: float,
) -> Flags:
    """Return whether each row is in the second cluster. `is_ordered` and `marginal_starts` follow `variables`."""
    np.random.seed(seed)  # noqa: NPY002 (Numba keeps this state per thread)
    count = min(len(rows), _MOST_ROWS)
    sample, shares = np.empty(count, np.int64), np.empty(count)
    for index in range(count):
        first, stop = index * len(rows) // count, (index + 1) * len(rows) // count
        sample[index] = rows[first + int(np.random.random() * (stop - first))]  # noqa: NPY002
        shares[index] = np.random.random()  # noqa: NPY002
    counts, starts = tally(codes, weights, sample, variables, sizes)
    pooled = estimate(counts, starts, is_ordered, marginals, marginal_starts, marginals, marginal_starts, 1.0, 0.0)

    # Rows are stored as their differences from the commonest outcomes, which are few in a slice of like rows.
    modes = np.empty(len(variables), np.int64)
    for place in range(len(variables)):
        modes[place] = starts[place]
        for outcome in range(starts[place], starts[place + 1]):
            if counts[outcome] > counts[modes[place]]:
                modes[place] = outcome
    entries, ends, filled = np.empty(count * len(variables) + 1, np.uint32), np.zeros(count + 1, np.int64), 0
    for index in range(count):
        cells = codes[sample[index]]
        for place in range(len(variables)):
            outcome = starts[place] + cells[np.uint64(variables[place])]
            entries[np.uint64(filled)] = outcome
            filled += outcome != modes[place]
        ends[index + 1] = filled

    second, first_counts, odds = np.zeros(len(counts)), np.zeros(len(counts)), np.zeros(len(counts))
    scores, bias = np.empty(count), 0.0
    for step in range(warm + steps):
        total, weight = 0.0, 0.0
        for outcome in range(len(counts)):
            second[outcome] = 0.0
        for index in range(count):
            share = shares[index] * weights[sample[index]]
            total, weight = total + weights[sample[index]], weight + share
            for entry in entries[ends[index] : ends[index + 1]]:
                second[entry] += share
        for place in range(len(variables)):
            rest = weight
            for outcome in range(starts[place], starts[place + 1]):
                rest -= second[outcome]
            second[modes[place]] = rest
        for outcome in range(len(counts)):
            first_counts[outcome] = counts[outcome] - second[outcome]
        one = estimate(first_counts, starts, is_ordered, marginals, marginal_starts, pooled, starts, alpha, smoothing)
        two = estimate(second, starts, is_ordered, marginals, marginal_starts, pooled, starts, alpha, smoothing)
        bias = np.log((weight + 1e-9) / (max(total - weight, 0.0) + 1e-9))
        for place in range(len(variables)):
            at_mode = np.log(two[modes[place]] / one[modes[place]])
            bias += at_mode
            for outcome in range(starts[place], starts[place + 1]):
                differs = outcome != modes[place] and (counts[outcome] > 0 or count < len(rows))
                odds[outcome] = np.log(two[outcome] / one[outcome]) - at_mode if differs else 0.0

        mean, square, change = 0.0, 0.0, 0.0
        for index in range(count):
            score = bias
            for entry in entries[ends[index] : ends[index + 1]]:
                score += odds[entry]
            scores[index], share = score, weights[sample[index]] / total
            mean, square = mean + share * score, square + share * score**2
        # The first steps standardise the scores. That is a power iteration, which finds the main axis of the slice.
        centre, scale = (mean, 2 / np.sqrt(max(square - mean**2, 1e-18))) if step < warm else (0.0, 1.0)
        for index in range(count):
            share = 1 / (1 + np.exp((centre - scores[index]) * scale))
            shares[index], change = share, change + abs(share - shares[index])
        if step >= warm and change < 0.002 * count:
            break

    labels = np.empty(len(rows), np.bool_)
    for index in range(len(rows)):
        cells, score = codes[rows[index]], bias
        for place in range(len(variables)):
            score += odds[np.uint64(starts[place] + cells[np.uint64(variables[place])])]
        u = np.random.random()
        labels[index] = score > noise * np.log(u / (1 - u))
    return labels
