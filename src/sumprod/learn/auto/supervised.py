"""Runs of LearnSPN that begin as a decision tree for one column, and cluster rows only where that is settled."""

import random

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.jit import kernel
from sumprod.learn.auto.factors import score_edges
from sumprod.learn.binned import Binned
from sumprod.learn.spn.learn_spn import Cut, Cutter
from sumprod.learn.spn.splitters import Slice

_MOST_CLASSES = 24  # rarer states of a target count as one in the choice of a cut


def cutter(data: Binned, target: int, share: float, min_rows: float) -> Cutter:
    """Return what cuts each slice of at least `min_rows` by the best of a random `share` of the other columns."""
    answers, others = _answers(data, target), [v for v in range(len(data.sizes)) if v != target]
    arrays = data.codes, data.sample.weights, data.sizes, data.is_ordered, target, answers

    def cut(part: Slice) -> Cut | None:
        if data.sample.weights[part.rows].sum() < min_rows:
            return None
        rng, tried = random.Random(part.seed), max(round(share * len(others)), 1)
        variables = np.array(rng.sample(others, len(others)), np.int64)
        variable, side, labels = _best_cut(*arrays, part.rows, variables, tried, part.seed)
        return Cut(variable, side, labels) if variable >= 0 and 0 < np.count_nonzero(labels) < len(labels) else None

    return cut


def _answers(data: Binned, target: int) -> Floats:
    """Return a vector for each outcome of the target, whose variance a cut should reduce."""
    masses = data.marginal(target)
    if data.is_ordered[target]:
        lows, highs = score_edges(data, target)
        return ((np.exp(-(lows**2) / 2) - np.exp(-(highs**2) / 2)) / masses)[:, None]  # as its mean score
    ranks = np.argsort(np.argsort(-masses, kind="stable"))
    return np.eye(min(len(masses), _MOST_CLASSES))[np.minimum(ranks, _MOST_CLASSES - 1)]


@kernel
def _best_cut(
    codes: Integers,
    weights: Floats,
    sizes: Integers,
    is_ordered: Flags,
    target: int,
    answers: Floats,
    rows: Integers,
    variables: Integers,
    tried: int,
    seed: int,
) -> tuple[int, Flags, Flags]:
    """Return a variable or -1, the outcomes on one side, and the rows on that side; rows with a gap go by chance.

    Variables after the first `tried` are looked at only until one helps. Random weights stand in for a bootstrap.
    """
    np.random.seed(seed)  # noqa: NPY002 (Numba keeps this state per thread)
    best, chosen, side, share, width = 1e-9, -1, np.zeros(0, np.bool_), 0.0, answers.shape[1]
    for number, variable in enumerate(variables):
        if number >= tried and chosen >= 0:
            break
        size = sizes[variable]
        counts, sums, means, count = np.zeros(size), np.zeros((size, width)), np.zeros(width), 1e-300
        for row in rows:
            outcome, answer = codes[row, variable], codes[row, target]
            if outcome < size and answer < sizes[target]:
                weight = weights[row] * np.random.exponential()  # noqa: NPY002
                counts[outcome], count = counts[outcome] + weight, count + weight
                for k in range(width):
                    sums[outcome, k] += weight * answers[answer, k]
                    means[k] += weight * answers[answer, k]
        lead, keys = 0.0, np.arange(size) * 1.0
        for outcome in range(size):
            for k in range(width):
                sums[outcome, k] -= counts[outcome] * means[k] / count
        for k in range(0 if is_ordered[variable] else width):  # states line up by the answer that differs most
            shifts = sums[:, k] / (counts + 1e-9)
            spread = (shifts * sums[:, k]).sum()
            if spread > lead:
                lead, keys = spread, shifts
        order, passed, reached = np.argsort(keys), np.zeros(width), 0.0
        for place, outcome in enumerate(order):
            reached, gain = reached + counts[outcome], 0.0
            for k in range(width):
                passed[k] += sums[outcome, k]
                gain += passed[k] ** 2
            if counts[outcome] == 0 or reached > count * (1 - 1e-9):
                continue
            gain /= reached * (1 - reached / count)
            if gain > best:
                stop = place + 1
                while counts[order[stop]] == 0:
                    stop += 1
                best, chosen, share, side = gain, variable, reached / count, np.zeros(size, np.bool_)
                for index in range((place + 1 + stop) // 2):  # outcomes without rows are shared out
                    side[order[index]] = True
    labels = np.zeros(len(rows), np.bool_)
    for index in range(len(rows) if chosen >= 0 else 0):
        outcome = codes[rows[index], chosen]
        labels[index] = side[outcome] if outcome < sizes[chosen] else np.random.random() < share  # noqa: NPY002
    return chosen, side, labels
