"""Two clusters of rows, by EM on a mixture of two products of leaves."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.jit import helper, kernel
from sumprod.statistics.tallies import estimate, tally

_MOST_ROWS = 1000  # EM runs on a sample of the slice
_FIRST_STEPS, _MOST_STEPS = 2, 22
_PSEUDOCOUNT, _SMOOTHING = 1.0, 0.5


class _Sparse(NamedTuple):
    """Rows as their differences from the commonest outcomes, which are few in a slice of like rows."""

    modes: Integers  # by variable: a place in the tally
    outcomes: Integers  # the places of all other cells, row after row
    ends: Integers  # by row, after a first 0


@kernel
def two_clusters(
    codes: Integers,
    weights: Floats,
    rows: Integers,
    variables: Integers,
    sizes: Integers,
    lengths: Floats,
    marginals: Floats,
    marginal_starts: Integers,
    seed: int,
) -> Flags:
    """Return whether each row is in the second cluster. `marginal_starts` follows `variables`."""
    np.random.seed(seed)  # noqa: NPY002 (Numba keeps this state per thread)
    count = min(len(rows), _MOST_ROWS)
    sample, own_weights, shares = np.empty(count, np.int64), np.empty(count), np.empty(count)
    for index in range(count):
        first, stop = index * len(rows) // count, (index + 1) * len(rows) // count
        sample[index] = rows[first + int(np.random.random() * (stop - first))]  # noqa: NPY002
        own_weights[index], shares[index] = weights[sample[index]], np.random.random()  # noqa: NPY002
    counts, starts = tally(codes, weights, sample, variables, sizes)
    columns = (starts, lengths, marginals, marginal_starts)
    pooled = estimate(counts, *columns, marginals, marginal_starts, _PSEUDOCOUNT, 0.0)
    outcomes = np.empty(count * len(variables) + 1, np.uint32)
    sparse = _Sparse(np.empty(len(variables), np.int64), outcomes, np.zeros(count + 1, np.int64))
    _fill(sparse, codes, sample, variables, counts, starts)

    tallies, odds, scores = np.empty((2, len(counts))), np.empty(len(counts)), np.empty(count)
    bias, mean, smaller = 0.0, 0.0, 0
    for step in range(_MOST_STEPS):
        bias = _share_out(sparse, own_weights, shares, counts, starts, tallies)
        one = estimate(tallies[0], *columns, pooled, starts, _PSEUDOCOUNT, _SMOOTHING)
        two = estimate(tallies[1], *columns, pooled, starts, _PSEUDOCOUNT, _SMOOTHING)
        for place, mode in enumerate(sparse.modes):
            at_mode = np.log(two[mode] / one[mode])
            bias += at_mode
            for outcome in range(starts[place], starts[place + 1]):
                is_used = outcome != mode and (counts[outcome] > 0 or count < len(rows))
                odds[outcome] = np.log(two[outcome] / one[outcome]) - at_mode if is_used else 0.0
        mean, spread = _score(sparse, own_weights, odds, bias, scores)
        # The first steps standardise the scores. That is a power iteration, which finds the main axis of the slice.
        centre, scale = (mean, 2 / spread) if step < _FIRST_STEPS else (0.0, 1.0)
        change, in_second = 0.0, 0
        for index in range(count):
            share = 1 / (1 + np.exp((centre - scores[index]) * scale))
            shares[index], change, in_second = share, change + abs(share - shares[index]), in_second + (share > 0.5)
        smaller = min(in_second, count - in_second)
        if step >= _FIRST_STEPS and change < 0.002 * count:
            break

    labels = np.empty(len(rows), np.bool_)
    for index in range(len(rows)):
        cells, score = codes[rows[index]], bias
        for place in range(len(variables)):
            score += odds[np.uint64(starts[place] + cells[np.uint64(variables[place])])]
        labels[index] = score > (0.0 if smaller else mean)  # one component may be the likelier for every row
    return labels


@helper
def _fill(
    sparse: _Sparse, codes: Integers, rows: Integers, variables: Integers, counts: Floats, starts: Integers
) -> None:
    modes, filled = sparse.modes, 0
    for place in range(len(variables)):
        modes[place] = starts[place]
        for outcome in range(starts[place], starts[place + 1]):
            if counts[outcome] > counts[modes[place]]:
                modes[place] = outcome
    for index in range(len(rows)):
        cells = codes[rows[index]]
        for place in range(len(variables)):
            outcome = starts[place] + cells[np.uint64(variables[place])]
            sparse.outcomes[np.uint64(filled)] = outcome
            filled += outcome != modes[place]
        sparse.ends[index + 1] = filled


@helper
def _share_out(
    sparse: _Sparse, weights: Floats, shares: Floats, counts: Floats, starts: Integers, tallies: Floats
) -> float:
    """Write the tally of each cluster, given each row's share in the second. Return the log-odds of the second."""
    second, first_weight, second_weight = tallies[1], 0.0, 0.0
    for outcome in range(len(counts)):
        second[outcome] = 0.0
    for row in range(len(weights)):
        weight = shares[row] * weights[row]
        first_weight, second_weight = first_weight + (weights[row] - weight), second_weight + weight
        for outcome in sparse.outcomes[sparse.ends[row] : sparse.ends[row + 1]]:
            second[outcome] += weight
    for place, mode in enumerate(sparse.modes):
        rest = second_weight
        for outcome in range(starts[place], starts[place + 1]):
            rest -= second[outcome]
        second[mode] = rest
    for outcome in range(len(counts)):
        tallies[0, outcome] = counts[outcome] - second[outcome]
    return np.log((second_weight + 1e-9) / (first_weight + 1e-9))


@helper
def _score(sparse: _Sparse, weights: Floats, odds: Floats, bias: float, scores: Floats) -> tuple[float, float]:
    """Write each row's log-odds of the second cluster, and return their mean and standard deviation."""
    total, first, second = 0.0, 0.0, 0.0
    for row in range(len(weights)):
        score = bias
        for outcome in sparse.outcomes[sparse.ends[row] : sparse.ends[row + 1]]:
            score += odds[outcome]
        scores[row] = score
        total, first, second = total + weights[row], first + weights[row] * score, second + weights[row] * score**2
    return first / total, np.sqrt(max(second / total - (first / total) ** 2, 1e-18))
