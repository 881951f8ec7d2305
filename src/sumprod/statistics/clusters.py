"""Two clusters of the rows of a slice, by EM on a naive Bayes mixture of two components."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.jit import helper, kernel
from sumprod.statistics.tallies import estimate, tally

# All chosen by hand.
_MOST_ROWS = 1000  # EM runs on a sample of the slice
_POWER_STEPS = 2
_MOST_STEPS = 22
_LEAST_CHANGE = 0.002  # of the mean responsibility, for EM to go on
_PSEUDOCOUNT = 1.0
_SMOOTHING = 0.5


class _SparseRows(NamedTuple):
    """Rows as their differences from the commonest outcomes, which are few in a slice of like rows."""

    modes: Integers  # by place: the entry of the tally that has most weight
    entries: Integers  # those of all cells that are not at their mode, row after row
    row_starts: Integers
    weights: Floats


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
    """Return whether each row is in the second cluster. `marginal_starts` follows `variables`.

    A row's log-odds of the second cluster are linear in its outcomes: a `bias`, which is that of the row of modes, plus
    the `log_odds` of each cell that differs.
    """
    np.random.seed(seed)  # noqa: NPY002 (Numba keeps this state per thread)
    count = min(len(rows), _MOST_ROWS)
    sample = np.empty(count, np.int64)
    responsibilities = np.empty(count)  # of the second cluster
    for index in range(count):  # one row from each of `count` strata
        first = index * len(rows) // count
        stop = (index + 1) * len(rows) // count
        sample[index] = rows[first + int(np.random.random() * (stop - first))]  # noqa: NPY002
        responsibilities[index] = np.random.random()  # noqa: NPY002
    counts, starts = tally(codes, weights, sample, variables, sizes)
    layout = (starts, lengths, marginals, marginal_starts)
    pooled = estimate(counts, *layout, marginals, marginal_starts, _PSEUDOCOUNT, 0.0)
    sparse = _SparseRows(
        np.empty(len(variables), np.int64),
        np.empty(count * len(variables) + 1, np.uint32),
        np.zeros(count + 1, np.int64),
        np.empty(count),
    )
    _fill(sparse, codes, weights, sample, variables, counts, starts)

    cluster_counts = np.empty((2, len(counts)))
    log_odds = np.empty(len(counts))
    scores = np.empty(count)
    bias = 0.0
    mean_score = 0.0
    in_second = 0
    for step in range(_MOST_STEPS):
        bias = _count_clusters(sparse, responsibilities, counts, starts, cluster_counts)
        first_masses = estimate(cluster_counts[0], *layout, pooled, starts, _PSEUDOCOUNT, _SMOOTHING)
        second_masses = estimate(cluster_counts[1], *layout, pooled, starts, _PSEUDOCOUNT, _SMOOTHING)
        for place, mode in enumerate(sparse.modes):
            at_mode = np.log(second_masses[mode] / first_masses[mode])
            bias += at_mode
            for entry in range(starts[place], starts[place + 1]):
                is_used = entry != mode and (counts[entry] > 0 or count < len(rows))
                log_odds[entry] = np.log(second_masses[entry] / first_masses[entry]) - at_mode if is_used else 0.0

        mean_score, spread = _score(sparse, log_odds, bias, scores)
        centre = 0.0
        scale = 1.0
        if step < _POWER_STEPS:  # standardised scores make EM a power iteration, which finds the slice's main axis
            centre = mean_score
            scale = 2 / spread
        change = 0.0
        in_second = 0
        for index in range(count):
            responsibility = 1 / (1 + np.exp((centre - scores[index]) * scale))
            change += abs(responsibility - responsibilities[index])
            in_second += responsibility > 0.5
            responsibilities[index] = responsibility
        if step >= _POWER_STEPS and change < _LEAST_CHANGE * count:
            break

    threshold = 0.0 if 0 < in_second < count else mean_score  # one component may be the likelier for every row
    labels = np.empty(len(rows), np.bool_)
    for index in range(len(rows)):
        cells = codes[rows[index]]
        score = bias
        for place in range(len(variables)):
            score += log_odds[np.uint64(starts[place] + cells[np.uint64(variables[place])])]
        labels[index] = score > threshold
    return labels


@helper
def _fill(
    sparse: _SparseRows,
    codes: Integers,
    weights: Floats,
    rows: Integers,
    variables: Integers,
    counts: Floats,
    starts: Integers,
) -> None:
    """Write a slice, whose tally is `counts`, into `sparse`."""
    modes = sparse.modes
    for place in range(len(variables)):
        modes[place] = starts[place]
        for entry in range(starts[place], starts[place + 1]):
            if counts[entry] > counts[modes[place]]:
                modes[place] = entry
    filled = 0
    for index in range(len(rows)):
        cells = codes[rows[index]]
        for place in range(len(variables)):
            entry = starts[place] + cells[np.uint64(variables[place])]
            sparse.entries[np.uint64(filled)] = entry  # a mode is written over next, which spares a branch
            filled += entry != modes[place]
        sparse.row_starts[index + 1] = filled
        sparse.weights[index] = weights[rows[index]]


@helper
def _count_clusters(
    sparse: _SparseRows, responsibilities: Floats, counts: Floats, starts: Integers, cluster_counts: Floats
) -> float:
    """Divide the tally `counts` between the two clusters, and return the prior log-odds of the second."""
    second = cluster_counts[1]
    for entry in range(len(counts)):
        second[entry] = 0.0
    first_weight = 0.0
    second_weight = 0.0
    for row in range(len(responsibilities)):
        weight = responsibilities[row] * sparse.weights[row]
        first_weight += sparse.weights[row] - weight
        second_weight += weight
        for entry in sparse.entries[sparse.row_starts[row] : sparse.row_starts[row + 1]]:
            second[entry] += weight
    for place, mode in enumerate(sparse.modes):
        rest = second_weight
        for entry in range(starts[place], starts[place + 1]):
            rest -= second[entry]
        second[mode] = rest
    for entry in range(len(counts)):
        cluster_counts[0, entry] = counts[entry] - second[entry]
    return np.log((second_weight + 1e-9) / (first_weight + 1e-9))


@helper
def _score(sparse: _SparseRows, log_odds: Floats, bias: float, scores: Floats) -> tuple[float, float]:
    """Write each row's log-odds of the second cluster, and return their mean and standard deviation."""
    total_weight = 0.0
    total = 0.0
    total_of_squares = 0.0
    for row in range(len(scores)):
        score = bias
        for entry in sparse.entries[sparse.row_starts[row] : sparse.row_starts[row + 1]]:
            score += log_odds[entry]
        scores[row] = score
        total_weight += sparse.weights[row]
        total += sparse.weights[row] * score
        total_of_squares += sparse.weights[row] * score**2
    mean = total / total_weight
    return mean, np.sqrt(max(total_of_squares / total_weight - mean**2, 1e-18))
