"""Drawing a new row's outcome from the training rows in its leaf, the *donors*, with regard to the additive prediction.

A leaf is too coarse for the trend within it, so a Gaussian copula ties the draw to the prediction. That keeps the
leaf's own distribution, with its zeros and its range. Common states and heaps are decided first, each by a probit.
"""

from typing import NamedTuple

import numpy as np
import scipy

from sumprod.arrays import Flags, Floats, Integers, starts_of
from sumprod.learn.default.columns import Column
from sumprod.learn.default.teacher.additive import Responses

# These were chosen by hand.
_FARTHEST = 3.0  # standard deviations of a prediction from the mean of its leaf
_PRIOR_SPREAD = 0.5  # of a leaf's correlation, as a share of the one that the whole regression implies
_CLEAR_GAIN = 4.0  # twice the log-likelihood by which the predicted value must beat the predicted score


class Placed(NamedTuple):
    """Rows with the leaf of each, and its predictions as responses by rows."""

    leaves: Integers
    predictions: np.ndarray

    def take(self, rows: Flags) -> "Placed":
        """Return some of the rows."""
        return Placed(self.leaves[rows], self.predictions.compress(rows, axis=1))


class Donors(NamedTuple):
    """The training rows with the outcome of each, and the residual variance of each response."""

    rows: Placed
    outcomes: Integers
    variances: Floats


class _Groups:
    """Means over the donors of each leaf."""

    def __init__(self, leaves: Integers, leaf_count: int) -> None:
        self.leaves = leaves
        self.sizes = np.bincount(leaves, minlength=leaf_count)

    def mean(self, values: np.ndarray) -> Floats:
        return np.bincount(self.leaves, values, len(self.sizes)) / np.maximum(self.sizes, 1)

    def mean_and_deviation(self, values: Floats) -> tuple[Floats, Floats]:
        means = self.mean(values)
        return means, np.sqrt(self.mean((values - means[self.leaves]) ** 2)) + 1e-9


def draw(column: Column, responses: Responses, known: Donors, new: Placed, rng: np.random.Generator) -> Integers:
    """Return an outcome for each new row."""
    donors, outcomes, variances = known
    leaf_count = int(donors.leaves.max()) + 1
    drawn = np.empty(len(new.leaves), np.int32)
    undecided = np.arange(len(drawn))
    for response, outcome in enumerate(responses.outcomes.tolist(), responses.first_indicator):
        groups = _Groups(donors.leaves, leaf_count)
        is_outcome = outcomes == outcome
        chosen = _probit(groups, is_outcome, response, variances[response], donors, new, rng)
        drawn[undecided[chosen]] = outcome
        undecided = undecided[~chosen]
        new = new.take(~chosen)
        donors = donors.take(~is_outcome)
        outcomes = outcomes[~is_outcome]
    if len(undecided):
        groups = _Groups(donors.leaves, leaf_count)
        if column.is_ordered:
            levels = _copula_levels(groups, column.scores[outcomes], variances[0], donors, new, rng)
        else:
            levels = rng.random(len(undecided))
        drawn[undecided] = _quantiles(column, groups, outcomes, new.leaves, levels)
    return drawn


def _probit(
    groups: _Groups,
    is_outcome: Flags,
    response: int,
    variance: float,
    donors: Placed,
    new: Placed,
    rng: np.random.Generator,
) -> Flags:
    """Return which new rows get an outcome. In each leaf, about the same share do as among the donors."""
    fitted = donors.predictions[response]
    shares = groups.mean(is_outcome)
    means, deviations = groups.mean_and_deviation(fitted)
    thresholds = scipy.special.ndtri(1 - shares)
    heights = np.exp(-(thresholds**2) / 2) / np.sqrt(2 * np.pi) + 1e-12
    spreads = shares * (1 - shares) + 1e-12

    # The biserial correlation is the covariance with the indicator, divided by the normal density at the threshold.
    found = groups.mean((fitted - means[groups.leaves]) * is_outcome) / deviations / heights
    implied = deviations * np.minimum(spreads / variance, 1.0) / heights
    correlations = _shrunk(found, groups.sizes * heights**2 / spreads, implied)

    leaves = new.leaves
    scores = np.clip((new.predictions[response] - means[leaves]) / deviations[leaves], -_FARTHEST, _FARTHEST)
    return _latent(scores, correlations[leaves], rng) > thresholds[leaves]


def _copula_levels(
    groups: _Groups, scores: Floats, variance: float, donors: Placed, new: Placed, rng: np.random.Generator
) -> Floats:
    """Return for each new row a level from 0 to 1, which is correlated with the rank of its prediction in its leaf."""
    score_means, score_deviations = groups.mean_and_deviation(scores)
    centred = (scores - score_means[groups.leaves]) / score_deviations[groups.leaves]
    of_scores = groups.mean_and_deviation(donors.predictions[0])[1]
    of_values = groups.mean_and_deviation(donors.predictions[1])[1]
    with_scores = groups.mean(centred * donors.predictions[0]) / of_scores
    with_values = groups.mean(centred * donors.predictions[1]) / of_values
    implied = of_scores * np.minimum(1 / score_deviations, score_deviations / variance)

    # A sum of other columns is predicted better as a value, and most else as a score.
    gains = groups.sizes * np.log((1.001 - np.clip(with_scores, 0, 1) ** 2) / (1.001 - np.clip(with_values, 0, 1) ** 2))
    uses_values = gains > _CLEAR_GAIN
    found = np.clip(np.where(uses_values, with_values, with_scores), -1.0, 1.0)
    correlations = _shrunk(found, np.maximum(groups.sizes - 2, 0) / (1.001 - found**2) ** 2, implied)

    fitted = np.where(uses_values[donors.leaves], donors.predictions[1], donors.predictions[0])
    predicted = np.where(uses_values[new.leaves], new.predictions[1], new.predictions[0])
    ranks = _ranks_in_leaves(groups, fitted, new.leaves, predicted, rng)
    return scipy.special.ndtr(_latent(scipy.special.ndtri(ranks), correlations[new.leaves], rng))


def _ranks_in_leaves(
    groups: _Groups, fitted: np.ndarray, leaves: Integers, predicted: np.ndarray, rng: np.random.Generator
) -> Floats:
    """Return the share of its leaf's donors below each prediction. Ties are broken at random."""
    means, deviations = groups.mean_and_deviation(fitted)

    def keys(leaves: Integers, values: np.ndarray) -> Floats:
        standardised = (values - means[leaves]) / deviations[leaves] + 0.01 * rng.random(len(leaves))
        return leaves + 0.5 + np.arctan(standardised) / 4

    below = np.searchsorted(np.sort(keys(groups.leaves, fitted)), keys(leaves, predicted))
    below -= starts_of(groups.sizes)[leaves]
    return (below + rng.uniform(1e-3, 1 - 1e-3, len(leaves))) / (groups.sizes[leaves] + 1)


def _shrunk(found: Floats, precisions: Floats, implied: Floats) -> Floats:
    """Return each leaf's correlation: a mean of what its donors show and what the regression implies, by precision."""
    implied = np.minimum(implied, 0.95)
    prior_precisions = 1 / (_PRIOR_SPREAD * implied + 0.02) ** 2
    return np.clip((found * precisions + implied * prior_precisions) / (precisions + prior_precisions), 0.0, 1.0)


def _latent(scores: Floats, correlations: Floats, rng: np.random.Generator) -> Floats:
    return correlations * scores + np.sqrt(1 - correlations**2) * rng.standard_normal(len(scores))


def _quantiles(column: Column, groups: _Groups, outcomes: Integers, leaves: Integers, levels: Floats) -> Integers:
    """Return the outcome at a level among each leaf's donors. Between two bins of one segment, it is interpolated."""
    in_order = np.sort(groups.leaves.astype(np.int64) * column.size + outcomes) % column.size
    firsts = starts_of(groups.sizes)[leaves]
    lasts = groups.sizes[leaves] - 1
    places = np.clip(levels * (lasts + 1) - 0.5, 0, lasts)
    nearest = in_order[firsts + np.round(places).astype(np.int64)]
    if not column.is_ordered:
        return nearest
    lower = in_order[firsts + np.floor(places).astype(np.int64)]
    upper = in_order[firsts + np.ceil(places).astype(np.int64)]
    segments = column.segments
    between = np.flatnonzero((upper > lower + 1) & (segments[lower] == segments[upper]) & (segments[lower] >= 0))
    shares = np.where(segments >= 0, column.shares, 0.0)
    reached = np.cumsum(shares)
    middles = reached - shares / 2
    low = middles[lower[between]]
    high = middles[upper[between]]
    nearest[between] = np.searchsorted(reached, low + (high - low) * (places[between] % 1))
    return nearest
